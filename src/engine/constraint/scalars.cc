#include "engine/constraint/scalars.h"

#include <algorithm>

#include "engine/constraint/formats.h"
#include "engine/constraint/regex.h"

namespace telquel::constraint {
namespace {

int to_count(const JsonValue& number) {
  constexpr size_t kDigitsOfACount = 9;
  const std::string digits = Decimal::parse(number.text).text();
  return digits.size() > kDigitsOfACount ? kUnbounded : std::stoi(digits);
}

// Draft 4 makes a bound exclusive with a flag beside it.
void add_bounds(const Schema& schema, const JsonValue& part, bool is_lower, NumberRule& rule) {
  const JsonValue* bound = schema.find(part, is_lower ? "minimum" : "maximum");
  const JsonValue* exclusive = schema.find(part, is_lower ? "exclusiveMinimum" : "exclusiveMaximum");
  if (bound != nullptr)
    rule.bounds.push_back(
        {Decimal::parse(bound->text), is_lower, exclusive != nullptr && exclusive->text == "true"});
  if (exclusive != nullptr && exclusive->kind == JsonValue::Kind::kNumber)
    rule.bounds.push_back({Decimal::parse(exclusive->text), is_lower, true});
}

}  // namespace

Lengths find_lengths(const Schema& schema, const Conjunction& value, std::string_view min,
                     std::string_view max) {
  Lengths lengths;
  for (const JsonValue* count : schema.all(value, min))
    lengths.min = std::clamp(to_count(*count), lengths.min, kUnbounded - 1);
  for (const JsonValue* count : schema.all(value, max)) lengths.max = std::min(lengths.max, to_count(*count));
  return lengths;
}

// zod gives each of its own formats a pattern too, which then says all that there is to enforce.
Scalars::Patterns Scalars::find_patterns(const Schema& schema, const Conjunction& value) {
  Patterns patterns;
  for (const JsonValue* pattern : schema.all(value, "pattern")) patterns.first.push_back(pattern->text);
  for (const JsonValue* format : schema.all(value, "format")) {
    const std::optional<std::string> pattern = format_pattern(format->text);
    if (!pattern && patterns.first.empty())
      schema.refuse(*format, fmt::format("is {}, which cannot be enforced; remove it, or add a pattern",
                                         quote(format->text)));
    if (pattern && !pattern->empty()) patterns.second.push_back(*pattern);
  }
  return patterns;
}

Automaton Scalars::texts(const Schema& schema, const Conjunction& value) {
  Budget& budget = grammar_.budget();
  const auto [patterns, formats] = find_patterns(schema, value);
  Automaton result = any_text();
  for (const std::string& pattern : patterns) result = intersect(result, schema.pattern(pattern), budget);
  for (const std::string& pattern : formats)
    result = intersect(result, compile_regex(pattern, budget), budget);
  return result;
}

Node Scalars::string(const Schema& schema, const Conjunction& value, const Automaton* bare) {
  const Lengths lengths = find_lengths(schema, value, "minLength", "maxLength");
  for (const JsonValue* pattern : schema.all(value, "pattern"))
    grammar_.budget().spend(pattern->text.size() / 8);
  const auto [found, is_new] = strings_.try_emplace({find_patterns(schema, value), lengths, bare});
  if (is_new) found->second = string(texts(schema, value), lengths, bare);
  return found->second;
}

Node Scalars::string(const Automaton& allowed, Lengths lengths, const Automaton* bare) {
  if (bare != nullptr)
    return grammar_.text(intersect(allowed, *bare, grammar_.budget()), Encoding::kUtf8, lengths);
  const Node mark = grammar_.literal("\"");
  return grammar_.sequence({mark, grammar_.text(allowed, Encoding::kJson, lengths), mark});
}

Node Scalars::number(const Schema& schema, const Conjunction& value, bool integers_only) {
  NumberRule rule{integers_only};
  for (const JsonValue* part : value.parts) {
    add_bounds(schema, *part, /*is_lower=*/true, rule);
    add_bounds(schema, *part, /*is_lower=*/false, rule);
  }
  for (const JsonValue* divisor : schema.all(value, "multipleOf"))
    rule.divisors.push_back(Decimal::parse(divisor->text));
  const auto [found, is_new] = numbers_.try_emplace(rule);
  if (is_new) found->second = grammar_.text(compile_number(rule, grammar_.budget()), Encoding::kUtf8);
  return found->second;
}

}  // namespace telquel::constraint
