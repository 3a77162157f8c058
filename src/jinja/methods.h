#pragma once

#include <optional>
#include <string_view>

#include "jinja/arguments.h"

// The methods of Python's strings, lists and dicts.
namespace telquel::jinja {

Builtin find_method(const Value& self, std::string_view name);  // null if there is no such method

// Returns `self.name` as a callable value, if Python has such a method. A method that would modify `self`,
// such as append, gives Undefined.
std::optional<Value> bound_method(const Value& self, std::string_view name);

const Builtins& string_methods();

}  // namespace telquel::jinja
