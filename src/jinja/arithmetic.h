#pragma once

#include "jinja/value.h"

// Python's operators, on 64-bit integers: a result that needs more is refused.
namespace telquel::jinja {

Value add(const Value& left, const Value& right);
Value subtract(const Value& left, const Value& right);
Value multiply(const Value& left, const Value& right);
Value divide(const Value& left, const Value& right);
Value floor_divide(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value power(const Value& left, const Value& right);
Value negate(const Value& value);
Value concatenate(const Value& left, const Value& right);  // Jinja's ~

int64_t truncate_to_integer(double number);

}  // namespace telquel::jinja
