#pragma once

#include <compare>
#include <string_view>

#include "jinja/value.h"

// Python's ==, <, in and hash().
namespace telquel::jinja {

bool equal(const Value& left, const Value& right);
std::partial_ordering order(const Value& left, const Value& right);  // throws for unordered types
bool contains(const Value& container, const Value& item);

size_t hash_of(const Value& key);  // throws for a list or a dict
size_t hash_of(std::string_view key);

}  // namespace telquel::jinja
