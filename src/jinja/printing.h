#pragma once

#include <string>

#include "jinja/value.h"

// Python's str() and repr().
namespace telquel::jinja {

Value str(const Value& value);
void append_str(Text& out, const Value& value);
void append_repr(Text& out, const Value& value);

std::string float_repr(double number);

}  // namespace telquel::jinja
