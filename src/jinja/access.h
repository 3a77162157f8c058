#pragma once

#include <string_view>

#include "jinja/value.h"

// Attribute access, indexing, slicing and iteration.
namespace telquel::jinja {

// As in Jinja, `value.name` looks for a method before an item, and `value[key]` for an item before a method.
Value get_attribute(const Value& value, std::string_view name);
Value get_item(const Value& value, const Value& key);
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

int64_t length(const Value& value);
bool is_iterable(const Value& value);
Items iterate(const Value& value);  // exhausts a generator
Items entries(const Dict& dict);    // as (key, value) tuples

}  // namespace telquel::jinja
