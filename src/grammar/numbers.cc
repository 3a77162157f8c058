#include "grammar/numbers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "grammar/regex.h"

namespace telquel::constraint {
namespace {

constexpr size_t kMostDigits = 20;  // on either side of the point, unless a bound has more
constexpr int kExactDigits = 15;    // numbers of up to 15 digits stay distinct and ordered as doubles

constexpr CharRange only(char c) { return {static_cast<char32_t>(c), static_cast<char32_t>(c)}; }

int sign_of(int64_t difference) {
  return static_cast<int>(difference > 0) - static_cast<int>(difference < 0);
}

// Accepts the syntax of a JSON number. The automata below check only the digits, and rely on being
// intersected with this one.
Automaton compile_shape(const NumberRule& rule, Budget& budget) {
  size_t digits = kMostDigits;
  bool needs_plain_digits = !rule.divisors.empty() || !rule.non_divisors.empty() || !rule.excluded.empty() ||
                            rule.spelling != Spelling::kAny;
  for (const NumberRule::Bound& bound : rule.bounds) {
    digits = std::max({digits, bound.value.whole.size(), bound.value.fraction.size()});
    needs_plain_digits = needs_plain_digits || !bound.value.is_zero();
  }
  std::string pattern = fmt::format(R"((0|[1-9]\d{{0,{}}}))", digits - 1);
  if (!rule.integers_only && !needs_plain_digits)
    pattern += fmt::format(R"((\.\d{{1,{}}})?([eE][+-]?\d\d?)?)", digits);
  if (!rule.integers_only && needs_plain_digits) {
    pattern += fmt::format(R"(|0\.(0{{1,{0}}}|0{{0,{0}}}[1-9]\d{{0,{1}}}))", digits, kExactDigits - 1);
    for (int whole = 1; whole < kExactDigits; ++whole)
      pattern += fmt::format(R"(|[1-9]\d{{{}}}\.\d{{1,{}}})", whole - 1, kExactDigits - whole);
  }
  return compile_regex("^-?(" + pattern + ")$", budget);
}

// The state of a digit-by-digit comparison between the number being read and a bound.
struct Comparison {
  enum Part { kWhole, kFraction, kExponent };

  Part part = kWhole;
  bool negative = false, nonzero = false;
  size_t place = 0;  // digits read in this part, capped where more make no difference
  int order = 0;     // -1, 0 or 1: the order of the magnitudes, by their first differing digit

  auto operator<=>(const Comparison&) const = default;

  Comparison after_digit(char digit, const Decimal& bound) const {
    Comparison next = *this;
    if (part == kExponent || (part == kWhole && !nonzero && digit == '0')) return next;
    const std::string& digits = part == kWhole ? bound.whole : bound.fraction;
    next.nonzero = nonzero || digit != '0';
    if (order == 0) next.order = sign_of(digit - (place < digits.size() ? digits[place] : '0'));
    next.place = part == kWhole    ? std::min(place + 1, digits.size() + 1)
                 : next.order == 0 ? std::min(place + 1, digits.size())
                                   : 0;
    return next;
  }

  Comparison after_point(const Decimal& bound) const {
    if (part != kWhole) return *this;
    const int by_length = sign_of(static_cast<int64_t>(place) - std::ssize(bound.whole));
    return {kFraction, negative, nonzero, 0, by_length != 0 ? by_length : order};
  }

  // The sign of (number - bound).
  int result(const Decimal& bound) const {
    const Comparison end = after_point(bound);
    const int magnitude = end.order != 0 ? end.order : end.place < bound.fraction.size() ? -1 : 0;
    if (negative != bound.negative) return negative ? -1 : 1;
    return negative ? -magnitude : magnitude;
  }
};

// Accepts the numbers on the allowed side of `bound`, except negative zero. Exponents are ignored, since
// compile_shape() allows them only when every bound is zero.
Automaton compile_bound(const NumberRule::Bound& bound, Budget& budget) {
  return explore(Comparison(), budget, [&](const Comparison& now, const auto& add) {
    const bool in_exponent = now.part == Comparison::kExponent;
    Comparison exponent = now.after_point(bound.value);
    exponent.part = Comparison::kExponent;
    if (in_exponent) add(only('+'), now);
    if (in_exponent || now == Comparison()) add(only('-'), in_exponent ? now : Comparison{.negative = true});
    add(only('.'), now.after_point(bound.value));
    for (char digit = '0'; digit <= '9'; ++digit) add(only(digit), now.after_digit(digit, bound.value));
    for (const char letter : {'E', 'e'}) add(only(letter), exponent);
    const int side = now.result(bound.value) * (bound.is_lower ? 1 : -1);
    return (now.nonzero || !now.negative) && side >= (bound.is_exclusive ? 1 : 0);
  });
}

// Accepts the multiples of `divisor`. Both numbers are scaled so that the divisor is an integer, and a state
// is the remainder so far and the number of digits read after the point.
Automaton compile_multiple(const Decimal& divisor, Budget& budget) {
  constexpr int kBeforePoint = -1;
  const int places = static_cast<int>(divisor.fraction.size());
  const std::string digits = divisor.whole + divisor.fraction;
  int32_t modulus = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), modulus).ec != std::errc())
    budget.exhaust();
  return explore(
      std::pair<int64_t, int>(0, kBeforePoint), budget, [&](std::pair<int64_t, int> key, const auto& add) {
        auto [remainder, place] = key;
        if (place == kBeforePoint) add(only('-'), key);
        if (place == kBeforePoint) add(only('.'), {remainder, 0});
        if (place == places) add(only('0'), key);
        for (char digit = '0'; digit <= '9' && place != places; ++digit)
          add(only(digit),
              {(remainder * 10 + digit - '0') % modulus, place == kBeforePoint ? place : place + 1});
        for (place = std::max(place, 0); place < places; ++place) remainder = remainder * 10 % modulus;
        return remainder == 0;
      });
}

// Accepts every spelling of `numbers` that has no exponent.
Automaton compile_spellings(const std::vector<Decimal>& numbers, Budget& budget) {
  std::vector<std::string> ways;
  for (const Decimal& number : numbers) {
    const std::string_view sign = number.negative ? "-" : number.is_zero() ? "-?" : "";
    const std::string fraction = number.fraction.empty() ? R"((\.0+)?)" : R"(\.)" + number.fraction + "0*";
    ways.push_back(fmt::format("{}{}{}", sign, number.whole.empty() ? "0" : number.whole, fraction));
  }
  return compile_regex(fmt::format("^({})$", fmt::join(ways, "|")), budget);
}

}  // namespace

Decimal Decimal::parse(std::string_view number) {
  Decimal decimal{.negative = number.starts_with('-')};
  if (decimal.negative) number.remove_prefix(1);
  int exponent = 0;
  if (const size_t e = number.find('e'); e != std::string_view::npos) {
    std::from_chars(&number[e + (number[e + 1] == '+' ? 2 : 1)], number.data() + number.size(), exponent);
    number = number.substr(0, e);
  }
  const size_t padding = std::abs(exponent);
  const size_t point = padding + std::min(number.find('.'), number.size()) + exponent;
  std::string digits = std::string(padding, '0').append(number).append(padding, '0');
  std::erase(digits, '.');
  decimal.whole = digits.substr(0, point);
  decimal.whole.erase(0, decimal.whole.find_first_not_of('0'));
  decimal.fraction = digits.substr(point);
  decimal.fraction.erase(decimal.fraction.find_last_not_of('0') + 1);
  decimal.negative = decimal.negative && !decimal.is_zero();
  return decimal;
}

std::string Decimal::text() const {
  return fmt::format("{}{}{}{}", negative ? "-" : "", whole.empty() ? "0" : whole,
                     fraction.empty() ? "" : ".", fraction);
}

Automaton compile_number(const NumberRule& rule, Budget& budget) {
  Automaton result = compile_shape(rule, budget);
  for (const NumberRule::Bound& bound : rule.bounds)
    result = intersect(result, compile_bound(bound, budget), budget);
  for (const Decimal& divisor : rule.divisors)
    result = intersect(result, compile_multiple(divisor, budget), budget);
  for (const Decimal& divisor : rule.non_divisors)
    result = subtract(result, compile_multiple(divisor, budget), budget);
  if (!rule.excluded.empty()) result = subtract(result, compile_spellings(rule.excluded, budget), budget);
  if (rule.spelling == Spelling::kCanonical)
    result = subtract(result, compile_regex(R"(^-0$|\.\d*0$)", budget), budget);
  if (rule.spelling == Spelling::kCanonicalWithPoint)
    result = subtract(result, compile_regex(R"(^-?\d+$|^-0\.0$|\.\d+0$)", budget), budget);
  return result;
}

}  // namespace telquel::constraint
