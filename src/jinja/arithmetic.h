#pragma once

#include "jinja/value.h"

// Python's arithmetic operators. Integers are 64-bit, and an overflow throws.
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
