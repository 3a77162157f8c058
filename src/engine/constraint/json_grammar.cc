#include "engine/constraint/json_grammar.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "engine/constraint/matcher.h"
#include "engine/constraint/one_of.h"

namespace telquel::constraint {
namespace {

using Kind = JsonValue::Kind;

// A schema that refers to itself is unrolled to this many arrays and objects, one inside another.
constexpr int kDeepestValue = 32;
constexpr int kDeepestRecursion = 256;  // the same, with the choices on the way
constexpr int kWidestIndent = 2 * kDeepestValue;

class JsonWriter {
 public:
  JsonWriter(Grammar& grammar, Scalars& scalars, const Schema& schema, Spacing spacing, const TagLayout* tags)
      : grammar_(grammar), scalars_(scalars), schema_(schema), budget_(grammar.budget()), tags_(tags) {
    const bool is_free = spacing == Spacing::kFree;
    space_ = is_free ? add_space(grammar) : kEmpty;
    const Node blank = grammar.literal(" ");
    comma_ = grammar.sequence({grammar.literal(","), is_free ? space_ : blank});
    colon_ = grammar.sequence({grammar.literal(":"), is_free ? grammar.optional(blank) : blank});
  }

  Node root(JsonTypes types) {
    const Node node = value(schema_.with({}, schema_.root()), {types}, 0);
    if (node != kNothing) return node;
    schema_.refuse(schema_.root(),
                   fmt::format("allows no {} that can be written within {} levels of nesting; look for "
                               "keywords that contradict each other",
                               types == kObject ? "object" : "value", kDeepestValue),
                   ErrorCode::kInvalidArgument);
  }

 private:
  // `depth` counts the arrays and objects around it.
  Node value(const Conjunction& given, const Form& form, int depth) {
    budget_.spend(16 + given.parts.size() + given.choices.size());
    if ((schema_.types(given) & form.types) == 0) return kNothing;
    const auto key = std::tuple(given, form, depth);
    if (const auto known = values_.find(key); known != values_.end()) return known->second;
    if (++recursion_ > kDeepestRecursion) budget_.exhaust();
    std::vector<Node> ways;
    if (!given.choices.empty()) {
      if (schema_.is_one_of(*given.choices.back()) && exclusive_.insert(given).second)
        require_exclusive_branches(schema_, given, budget_);
      for (const Conjunction& branch : schema_.branches(given)) ways.push_back(value(branch, form, depth));
    } else if (const auto listed = schema_.constants(given)) {
      ways = constants(given, *listed, form, depth);
    } else {
      ways = of_types(given, schema_.meant_types(given) & form.types, form, depth);
    }
    --recursion_;
    return values_[key] = grammar_.choice(std::move(ways));
  }

  Node word(std::string_view json, const Form& form) {
    const std::string_view python = json == "null"    ? "None"
                                    : json == "true"  ? "True"
                                    : json == "false" ? "False"
                                                      : "";
    return grammar_.choice(
        {grammar_.literal(json), form.python_words && !python.empty() ? grammar_.literal(python) : kNothing});
  }

  std::vector<Node> of_types(const Conjunction& given, JsonTypes types, const Form& form, int depth) {
    std::vector<Node> ways;
    if ((types & kNull) != 0) ways.push_back(word("null", form));
    if ((types & kBoolean) != 0) ways.insert(ways.end(), {word("true", form), word("false", form)});
    if ((types & kInteger) != 0) ways.push_back(scalars_.number(schema_, given, (types & kFraction) == 0));
    if ((types & kString) != 0) ways.push_back(scalars_.string(schema_, given, form.bare_strings));
    if ((types & kArray) != 0 && depth < kDeepestValue) ways.push_back(array(given, depth + 1));
    if ((types & kObject) != 0 && depth < kDeepestValue) ways.push_back(object(given, depth + 1));
    return ways;
  }

  // Those of `listed` that the other keywords allow.
  std::vector<Node> constants(const Conjunction& given, const std::vector<const JsonValue*>& listed,
                              const Form& form, int depth) {
    JsonTypes present = 0;
    for (const JsonValue* constant : listed) present |= type_of(*constant);
    if (tags_ != nullptr && depth == 0 && (present & kObject) != 0)
      schema_.refuse(*listed[0],
                     "cannot be enforced for all of a call's arguments at once; give each its own const");
    const JsonTypes restricted = schema_.restricted_types(given) & form.types &
                                 ((present & kNumber) != 0 ? present | kNumber : present);
    Matcher matcher(grammar_, budget_);
    const Matcher::State start = matcher.start(grammar_.choice(of_types(given, restricted, {}, depth)));
    std::vector<Node> ways;
    std::vector<std::string> texts;
    for (const JsonValue* constant : listed) {
      const JsonTypes type = type_of(*constant);
      if ((type & form.types) == 0) continue;
      if ((type & restricted) != 0 && !matcher.may_end(matcher.next(start, canonical_text(*constant))))
        continue;
      if (type == kString) texts.push_back(constant->text);
      if (type != kString) ways.push_back(word(constant->dump(), form));
    }
    ways.push_back(scalars_.string(any_of(texts, budget_), {}, form.bare_strings));
    return ways;
  }

  // `inside` is what a container holds if it is not empty.
  Node enclose(std::string_view open, Node inside, bool may_be_empty, std::string_view close) {
    const Node body =
        grammar_.choice({grammar_.sequence({space_, inside, space_}), may_be_empty ? kEmpty : kNothing});
    return grammar_.sequence({grammar_.literal(open), body, grammar_.literal(close)});
  }

  // Before 2020-12, prefixItems and items were called items and additionalItems.
  Conjunction item(const Conjunction& array, size_t index) {
    Conjunction result;
    for (const JsonValue* part : array.parts) {
      const JsonValue* first = schema_.find(*part, "prefixItems");
      const JsonValue* rest = schema_.find(*part, "items");
      if (rest != nullptr && rest->kind == Kind::kArray)
        first = std::exchange(rest, schema_.find(*part, "additionalItems"));
      const JsonValue* own = first != nullptr && index < first->items.size() ? &first->items[index] : rest;
      if (own != nullptr) result = schema_.with(std::move(result), *own);
    }
    return result;
  }

  Node array(const Conjunction& given, int depth) {
    const Lengths lengths = find_lengths(schema_, given, "minItems", "maxItems");
    for (const JsonValue* unique : schema_.all(given, "uniqueItems")) {
      if (unique->text == "true" && lengths.max > 1)
        schema_.refuse(*unique, "is a keyword that cannot be enforced; remove it");
    }
    if (lengths.min > lengths.max) return kNothing;
    int distinct = 1;  // items that are written one by one; the first has no comma
    for (const char* keyword : {"prefixItems", "items"}) {
      for (const JsonValue* list : schema_.all(given, keyword)) {
        if (list->kind == Kind::kArray) distinct = std::max(distinct, static_cast<int>(list->items.size()));
      }
    }
    distinct = std::min(distinct, lengths.max);
    const Lengths more{std::max(0, lengths.min - distinct),
                       lengths.max == kUnbounded ? kUnbounded : lengths.max - distinct};
    Node rest = grammar_.repeat(grammar_.sequence({comma_, value(item(given, distinct), {}, depth)}), more);
    for (int i = distinct - 1; i >= 0; --i) {
      rest = grammar_.sequence({i > 0 ? comma_ : kEmpty, value(item(given, i), {}, depth), rest});
      if (i > 0 && i >= lengths.min) rest = grammar_.optional(rest);
    }
    return enclose("[", distinct > 0 ? rest : kNothing, lengths.min == 0, "]");
  }

  bool is_tagged(int depth) const { return tags_ != nullptr && depth == 1; }

  Node member(Node key, std::optional<std::string_view> name, const Conjunction& given, int depth) {
    if (!is_tagged(depth)) return grammar_.sequence({key, colon_, value(given, {}, depth)});
    return tags_->member(key, name, [&](const Form& form) { return value(given, form, depth); });
  }

  // What propertyNames allows.
  std::pair<Automaton, Lengths> key_rule(const Conjunction& object) {
    Conjunction names;
    for (const JsonValue* given : schema_.all(object, "propertyNames"))
      names = schema_.with(std::move(names), *given);
    if (!names.choices.empty())
      schema_.refuse(*names.choices[0], "cannot be enforced inside propertyNames; use enum or pattern");
    if ((schema_.types(names) & kString) == 0) return {any_of({}, budget_), {}};
    Automaton keys = scalars_.texts(schema_, names);
    if (const auto listed = schema_.constants(names)) {
      std::vector<std::string> texts;
      for (const JsonValue* constant : *listed) {
        if (constant->kind == Kind::kString) texts.push_back(constant->text);
      }
      keys = intersect(keys, any_of(texts, budget_), budget_);
    }
    return {std::move(keys), find_lengths(schema_, names, "minLength", "maxLength")};
  }

  // Any one member whose key is among `keys`, and matches at most one of the patternProperties.
  Node unnamed_member(const Conjunction& object, const Automaton& keys, Lengths lengths, int depth) {
    std::vector<const std::string*> patterns = {nullptr};
    for (const JsonValue* given : schema_.all(object, "patternProperties")) {
      for (const std::string& pattern : given->keys) patterns.push_back(&pattern);
    }
    const Node mark = is_tagged(depth) ? kEmpty : grammar_.literal("\"");
    std::vector<Node> ways;
    for (const std::string* own : patterns) {
      if (own == nullptr && patterns.size() > 1 && schema_.all(object, "additionalProperties").empty())
        continue;
      Automaton matching = is_tagged(depth) ? intersect(keys, tags_->keys, budget_) : keys;
      for (const std::string* pattern : std::views::drop(patterns, 1))
        matching = (own != nullptr && *pattern == *own ? intersect : subtract)(
            matching, schema_.pattern(*pattern), budget_);
      const Node key = grammar_.text(matching, is_tagged(depth) ? Encoding::kUtf8 : Encoding::kJson, lengths);
      ways.push_back(member(grammar_.sequence({mark, key, mark}), std::nullopt,
                            schema_.unnamed_member(object, own), depth));
    }
    return grammar_.choice(ways);
  }

  // Named members come in their order, and then any others.
  Node object(const Conjunction& given, int depth) {
    const std::vector<std::string> names = schema_.named_keys(given);
    const std::vector<std::string> certain = schema_.certain_keys(given);
    const std::set<std::string> required(certain.begin(), certain.end());
    const Lengths counts = find_lengths(schema_, given, "minProperties", "maxProperties");
    if (counts.min > std::max<int64_t>(1, std::ssize(required)))
      schema_.refuse(*schema_.all(given, "minProperties")[0],
                     "can be enforced only up to 1, or the number of required properties");
    if (counts.max < std::ssize(names))
      schema_.refuse(*schema_.all(given, "maxProperties")[0],
                     "can be enforced only down to the number of named properties");

    const auto [keys, lengths] = key_rule(given);
    const Node comma = is_tagged(depth) ? tags_->separator : comma_;
    Node some = kNothing;  // one or more of the members from here on
    bool may_be_empty = true;
    if (takes_unnamed_keys(schema_, given) && counts.max > std::ssize(names)) {
      const Node one = unnamed_member(given, subtract(keys, any_of(names, budget_), budget_), lengths, depth);
      const int more =
          counts.max == kUnbounded ? kUnbounded : counts.max - static_cast<int>(names.size()) - 1;
      some = grammar_.sequence({one, grammar_.repeat(grammar_.sequence({comma, one}), {0, more})});
    }
    for (const std::string& name : std::views::reverse(names)) {
      const int64_t size = std::ssize(to_chars(name));
      const bool fits = keys.accepts(name) && size >= lengths.min && size <= lengths.max &&
                        (!is_tagged(depth) || tags_->keys.accepts(name));
      const Node key =
          !fits ? kNothing : grammar_.literal(is_tagged(depth) ? name : JsonValue::string(name).dump());
      const Node rest = grammar_.choice({grammar_.sequence({comma, some}), may_be_empty ? kEmpty : kNothing});
      const Node own = grammar_.sequence({member(key, name, schema_.member(given, name), depth), rest});
      some = required.contains(name) ? own : grammar_.choice({own, some});
      may_be_empty = may_be_empty && !required.contains(name);
    }
    may_be_empty = may_be_empty && counts.min == 0;
    return is_tagged(depth) ? grammar_.choice({some, may_be_empty ? kEmpty : kNothing})
                            : enclose("{", some, may_be_empty, "}");
  }

  Grammar& grammar_;
  Scalars& scalars_;
  const Schema& schema_;
  Budget& budget_;
  const TagLayout* tags_;  // of the outermost object; may be null
  Node space_, comma_, colon_;
  std::map<std::tuple<Conjunction, Form, int>, Node> values_;
  std::set<Conjunction> exclusive_;  // whose last choice has been checked
  int recursion_ = 0;
};

}  // namespace

Node add_json(Grammar& grammar, Scalars& scalars, const Schema& schema, Spacing spacing, JsonTypes types) {
  return JsonWriter(grammar, scalars, schema, spacing, nullptr).root(types);
}

Node add_tags(Grammar& grammar, Scalars& scalars, const Schema& schema, const TagLayout& layout) {
  return JsonWriter(grammar, scalars, schema, Spacing::kFixed, &layout).root(kObject);
}

Node add_space(Grammar& grammar) {
  const Node line = grammar.repeat(grammar.literal("\n"), {1, 2});
  const Node indent = grammar.choice({grammar.repeat(grammar.literal(" "), {0, kWidestIndent}),
                                      grammar.repeat(grammar.literal("\t"), {1, kDeepestValue})});
  return grammar.choice({kEmpty, grammar.literal(" "), grammar.sequence({line, indent})});
}

}  // namespace telquel::constraint
