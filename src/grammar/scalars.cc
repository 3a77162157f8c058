#include "grammar/scalars.h"

#include <algorithm>

#include "grammar/formats.h"

namespace telquel::constraint {
namespace {

// In JSON Schema draft 4, exclusiveMinimum and exclusiveMaximum are booleans that modify minimum and maximum.
// In later drafts they are numbers.
void add_bounds(const Schema& schema, const Json& part, bool is_lower, NumberRule& rule) {
  const Json* bound = schema.find(part, is_lower ? "minimum" : "maximum");
  const Json* exclusive = schema.find(part, is_lower ? "exclusiveMinimum" : "exclusiveMaximum");
  if (bound != nullptr)
    rule.bounds.push_back(
        {Decimal::parse(bound->text), is_lower, exclusive != nullptr && exclusive->text == "true"});
  if (exclusive != nullptr && exclusive->kind == Json::Kind::kNumber)
    rule.bounds.push_back({Decimal::parse(exclusive->text), is_lower, true});
}

// A value that must fail a bound gets the opposite bound: failing "minimum": 5 means being below 5.
void add_broken_bounds(const Schema& schema, const Conjunction& value, NumberRule& rule) {
  for (const std::string_view keyword : {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
    for (const Json* bound : schema.broken(value, keyword))
      rule.bounds.push_back(
          {Decimal::parse(bound->text), keyword.ends_with("aximum"), !keyword.starts_with("exclusive")});
  }
}

}  // namespace

Scalars::StringRule Scalars::find_rule(const Schema& schema, const Conjunction& value) {
  StringRule rule;
  const auto add = [&](std::vector<std::string>& list, const std::string& text) {
    schema.budget().spend(1 + text.size() / 8);
    list.push_back(text);
  };
  for (const Json* pattern : schema.all(value, "pattern")) add(rule.patterns, pattern->text);
  for (const Json* format : schema.all(value, "format")) {
    if (const std::optional<std::string> pattern = format_pattern(format->text)) add(rule.formats, *pattern);
  }
  for (const Json* pattern : schema.broken(value, "pattern")) add(rule.avoided, pattern->text);
  for (const Json* constant : schema.excluded_constants(value)) {
    if (constant->is_string()) add(rule.excluded, constant->text);
  }
  return rule;
}

Automaton Scalars::texts(const Schema& schema, const Conjunction& value) {
  Budget& budget = grammar_.budget();
  const StringRule rule = find_rule(schema, value);
  Automaton result = any_text();
  for (const std::string& pattern : rule.patterns)
    result = intersect(result, schema.pattern(pattern), budget);
  for (const std::string& pattern : rule.formats) result = intersect(result, schema.pattern(pattern), budget);
  for (const std::string& pattern : rule.avoided)
    result = subtract(result, schema.pattern(pattern, Matches::kInSomeDialect), budget);
  return rule.excluded.empty() ? result : subtract(result, any_of(rule.excluded, budget), budget);
}

Node Scalars::string(const Schema& schema, const Conjunction& value, const Automaton* bare,
                     Spelling spelling) {
  const Lengths lengths = schema.lengths(value, "minLength", "maxLength");
  return remembered(strings_, {find_rule(schema, value), lengths, bare, spelling},
                    [&] { return string(texts(schema, value), lengths, bare, spelling); });
}

Node Scalars::string(const Automaton& allowed, Lengths lengths, const Automaton* bare, Spelling spelling) {
  if (bare != nullptr)
    return grammar_.text(intersect(allowed, *bare, grammar_.budget()), Encoding::kUtf8, lengths);
  const Node mark = grammar_.literal("\"");
  const Encoding encoding = spelling == Spelling::kAny ? Encoding::kJson : Encoding::kCanonicalJson;
  return grammar_.sequence({mark, grammar_.text(allowed, encoding, lengths), mark});
}

Node Scalars::number(const Schema& schema, const Conjunction& value, JsonTypes types, Spelling spelling) {
  NumberRule rule{.integers_only = (types & kFraction) == 0, .spelling = spelling};
  for (const Json* part : value.parts) {
    add_bounds(schema, *part, /*is_lower=*/true, rule);
    add_bounds(schema, *part, /*is_lower=*/false, rule);
  }
  add_broken_bounds(schema, value, rule);
  for (const Json* divisor : schema.all(value, "multipleOf"))
    rule.divisors.push_back(Decimal::parse(divisor->text));
  for (const Json* divisor : schema.broken(value, "multipleOf"))
    rule.non_divisors.push_back(Decimal::parse(divisor->text));
  if ((types & kInteger) == 0) rule.non_divisors.push_back(Decimal::parse("1"));
  for (const Json* constant : schema.excluded_constants(value)) {
    if (constant->kind == Json::Kind::kNumber) rule.excluded.push_back(Decimal::parse(constant->text));
  }
  return remembered(numbers_, rule,
                    [&] { return grammar_.text(compile_number(rule, grammar_.budget()), Encoding::kUtf8); });
}

}  // namespace telquel::constraint
