#pragma once

#include <optional>
#include <string_view>

#include "jinja/arguments.h"

// The methods of Python's strings, lists and dicts.
namespace telquel::jinja {

Builtin find_method(const Value& self, std::string_view name);  // or null

// `self.name` as a value, if Python has such a method. One that would change `self` is undefined.
std::optional<Value> bound_method(const Value& self, std::string_view name);

const Builtins& string_methods();

}  // namespace telquel::jinja
