#pragma once

#include <string_view>

#include "jinja/value.h"

// Reading the parts of a value.
namespace telquel::jinja {

// `value.name` prefers a method to an item, and `value[key]` an item to a method.
Value get_attribute(const Value& value, std::string_view name);
Value get_item(const Value& value, const Value& key);
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

int64_t length(const Value& value);
bool is_iterable(const Value& value);
Items iterate(const Value& value);  // uses a generator up
Items entries(const Dict& dict);    // as pairs

}  // namespace telquel::jinja
