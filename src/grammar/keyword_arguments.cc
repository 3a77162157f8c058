#include "grammar/keyword_arguments.h"

#include <algorithm>
#include <array>

#include "chat/reply/call_markup.h"
#include "grammar/json_grammar.h"
#include "grammar/regex.h"

namespace telquel::constraint {
namespace {

// Whether `schema` has no keyword, at any depth, that could constrain a string's characters.
bool ignores_characters(const Json& schema) {
  constexpr auto kKeywords = std::to_array<std::string_view>(
      {"pattern", "format", "minLength", "maxLength", "enum", "const", "$ref", "not", "oneOf", "if"});
  const auto is_keyword = [&](const std::string& key) { return std::ranges::count(kKeywords, key) > 0; };
  return std::ranges::none_of(schema.keys, is_keyword) &&
         std::ranges::all_of(schema.items, ignores_characters);
}

// Like ignores_characters(), for the argument `name`. The schemas of other arguments are left out.
bool ignores_characters_of(const Json& parameters, std::optional<std::string_view> name) {
  for (size_t i = 0; i < parameters.keys.size(); ++i) {
    const std::string& key = parameters.keys[i];
    if (key == "$defs" || key == "definitions") continue;
    if (key == "$ref") return false;
    const Json& part = parameters.items[i];
    if (!ignores_characters(key == "properties" ? part[name.value_or("")] : part)) return false;
  }
  return true;
}

// Returns an automaton for the contents of a single-quoted string. The automata are static because Scalars
// caches its nodes by an automaton's address.
const Automaton& single_quoted(bool has_escapes) {
  static const std::array automata = [] {
    Budget budget(1'000'000, "a fixed pattern is too large");
    return std::array{compile_regex(R"(^[^'\\]*$)", budget),
                      compile_regex(R"(^([^'\\]|\\['"\\nrt])*$)", budget)};
  }();
  return automata[has_escapes ? 1 : 0];
}

}  // namespace

Node add_keyword_arguments(Grammar& grammar, Scalars& scalars, const Schema& schema) {
  Budget& budget = grammar.budget();
  std::vector<std::string> ends;
  for (const char c : kNotInWords) ends.emplace_back(1, c);
  const std::array<std::string, 1> empty_key;
  const Node mark = grammar.literal("'");
  const auto after_key = [&](std::optional<std::string_view> name,
                             const std::function<Node(const Form&)>& value) {
    // The schema is matched against single-quoted text as it is spelt, without decoding escapes. So escapes
    // are allowed in single quotes only if the schema does not constrain the string's characters.
    // Double-quoted strings may always have escapes.
    const Node text = value({kString, &single_quoted(ignores_characters_of(schema.root(), name))});
    const Node either = grammar.choice({value({.python_words = true}), grammar.sequence({mark, text, mark})});
    return grammar.sequence({grammar.literal("="), either});
  };
  return add_tags(grammar, scalars, schema,
                  {.keys = subtract(avoiding(ends, budget), any_of(empty_key, budget), budget),
                   .before_key = kEmpty,
                   .after_key = after_key,
                   .separator = grammar.literal(", ")});
}

}  // namespace telquel::constraint
