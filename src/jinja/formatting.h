#pragma once

#include "jinja/arguments.h"

namespace telquel::jinja {

Text format_with_percent(const Text& pattern, const Value& values);        // pattern % values
Text format_with_braces(const Text& pattern, const Arguments& arguments);  // pattern.format(...)

}  // namespace telquel::jinja
