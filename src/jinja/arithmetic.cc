#include "jinja/arithmetic.h"

#include <algorithm>
#include <cmath>

#include "jinja/formatting.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace telquel::jinja {
namespace {

[[noreturn]] void overflow() { unsupported("an integer beyond 64 bits"); }

bool both_integral(const Value& left, const Value& right) {
  return left.is_integral() && right.is_integral();
}

bool is_list_or_tuple(const Value& value) { return value.is(Type::kList) || value.is(Type::kTuple); }

int64_t product(int64_t left, int64_t right) {
  int64_t result = 0;
  if (__builtin_mul_overflow(left, right, &result)) overflow();
  return result;
}

Text concatenated(const Text& left, const Text& right) {
  Text result;
  result.reserve(left.size() + right.size());
  result.append(left);
  result.append(right);
  return result;
}

Value repeated(const Value& value, int64_t count) {
  if (value.is(Type::kString)) return repeat(value.text(), count);
  const Items& items = value.items();
  const size_t size = repeated_size(items.size(), count);
  Items result;
  result.reserve(size);
  while (result.size() < size) result.insert(result.end(), items.begin(), items.end());
  return {std::move(result), value.type()};
}

double divisor(const Value& value) {
  if (value.number() == 0) refuse("division by zero");
  return value.number();
}

// Rounds towards minus infinity, so that the remainder has the sign of the divisor.
std::pair<Value, Value> quotient_and_remainder(const Value& left, const Value& right) {
  const double top = left.number();
  const double bottom = divisor(right);
  if (both_integral(left, right)) {
    if (right.integer() == -1) return {negate(left), int64_t{0}};
    const int64_t rest = left.integer() % right.integer();
    const bool wraps = rest != 0 && (rest < 0) != (bottom < 0);
    return {left.integer() / right.integer() - int64_t{wraps}, wraps ? rest + right.integer() : rest};
  }
  const double rest = std::fmod(top, bottom);
  const bool wraps = rest != 0 && (rest < 0) != (bottom < 0);
  const double quotient = std::round((top - rest) / bottom) - (wraps ? 1 : 0);
  return {std::copysign(quotient, top / bottom), std::copysign(wraps ? rest + bottom : rest, bottom)};
}

}  // namespace

Value add(const Value& left, const Value& right) {
  if (left.is_markup() || right.is_markup()) {
    const auto safe = [](const Value& side) {
      return side.is_markup() ? side.text() : escape_html(side.text());
    };
    return Value::markup(concatenated(safe(left), safe(right)));
  }
  if (left.is(Type::kString)) return concatenated(left.text(), right.text());
  if (is_list_or_tuple(left)) {
    if (left.type() != right.type()) right.refuse_as(fmt::format("another {}", left.type_name()));
    Items items;
    items.reserve(left.items().size() + right.items().size());
    for (const Value* side : {&left, &right})
      items.insert(items.end(), side->items().begin(), side->items().end());
    return {std::move(items), left.type()};
  }
  if (!left.is_number()) left.refuse_as("something to add to");
  if (!both_integral(left, right)) return left.number() + right.number();
  int64_t sum = 0;
  if (__builtin_add_overflow(left.integer(), right.integer(), &sum)) overflow();
  return sum;
}

Value subtract(const Value& left, const Value& right) {
  if (!both_integral(left, right)) return left.number() - right.number();
  int64_t difference = 0;
  if (__builtin_sub_overflow(left.integer(), right.integer(), &difference)) overflow();
  return difference;
}

Value multiply(const Value& left, const Value& right) {
  if (left.is(Type::kString) || is_list_or_tuple(left)) return repeated(left, right.integer());
  if (right.is(Type::kString) || is_list_or_tuple(right)) return repeated(right, left.integer());
  if (both_integral(left, right)) return product(left.integer(), right.integer());
  return left.number() * right.number();
}

Value divide(const Value& left, const Value& right) { return left.number() / divisor(right); }

Value floor_divide(const Value& left, const Value& right) {
  return quotient_and_remainder(left, right).first;
}

Value modulo(const Value& left, const Value& right) {
  if (left.is_markup()) unsupported("formatting a string marked as safe");
  if (left.is(Type::kString)) return format_with_percent(left.text(), right);
  return quotient_and_remainder(left, right).second;
}

Value power(const Value& left, const Value& right) {
  if (!both_integral(left, right) || right.integer() < 0) {
    const double result = std::pow(left.number(), right.number());
    if (!std::isfinite(result)) refuse("the power is not a finite real number");
    return result;
  }
  int64_t result = 1;
  int64_t base = left.integer();
  for (int64_t exponent = right.integer(); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = product(result, base);
    if (exponent > 1) base = product(base, base);
  }
  return result;
}

Value negate(const Value& value) {
  return value.is_integral() ? Value(product(value.integer(), -1)) : Value(-value.number());
}

Value concatenate(const Value& left, const Value& right) {
  return concatenated(str(left).text(), str(right).text());
}

int64_t truncate_to_integer(double number) {
  if (!std::isfinite(number)) refuse("{} cannot be an integer", number);
  if (std::abs(number) >= 0x1p63) overflow();
  return static_cast<int64_t>(number);
}

}  // namespace telquel::jinja
