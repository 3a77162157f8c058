#pragma once

#include <string_view>

#include "jinja/arguments.h"

// Jinja's filters (`value | name`) and tests (`value is name`).
namespace telquel::jinja {

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

bool is_filter(std::string_view name);

const Builtins& sequence_filters();

}  // namespace telquel::jinja
