#include "engine/constraint/one_of.h"

#include <algorithm>
#include <set>

namespace telquel::constraint {
namespace {

constexpr int kDeepestProof = 8;

// What tells simple values apart.
struct Outline {
  JsonTypes types;
  bool is_constant = false;
  std::optional<std::set<std::string>> constants;  // absent too if one is an array or an object
};

Outline outline(const Schema& schema, const Conjunction& value, JsonTypes types) {
  const std::optional<std::vector<const JsonValue*>> listed = schema.constants(value);
  if (!listed) return {types};
  Outline result{0, true, std::set<std::string>()};
  for (const JsonValue* constant : *listed) {
    result.types |= type_of(*constant);
    result.constants->insert(canonical_text(*constant));
  }
  if ((result.types & (kArray | kObject)) != 0) result.constants.reset();
  return result;
}

// Whether no value that is written for `own` satisfies `other`. False where that is not plain.
bool excludes(const Schema& schema, const Conjunction& own, const Conjunction& other, int depth,
              Budget& budget) {
  budget.spend(16);
  if (depth > kDeepestProof) return false;
  const Outline mine =
      outline(schema, own, own.choices.empty() ? schema.meant_types(own) : schema.types(own));
  const Outline theirs = outline(schema, other, schema.types(other));
  const JsonTypes shared = mine.types & theirs.types;
  if (shared == 0) return true;
  if (mine.constants && theirs.constants &&
      std::ranges::none_of(*mine.constants, [&](auto& text) { return theirs.constants->contains(text); }))
    return true;
  const auto holds = [&](const Conjunction& a, const Conjunction& b) {
    return excludes(schema, a, b, depth + 1, budget);
  };
  if (!own.choices.empty())
    return std::ranges::all_of(schema.branches(own), [&](auto& branch) { return holds(branch, other); });
  if (!other.choices.empty())
    return std::ranges::all_of(schema.branches(other), [&](auto& branch) { return holds(own, branch); });
  if (shared != kObject || mine.is_constant) return false;

  const std::vector<std::string> required = schema.required_keys(other);
  if (!takes_unnamed_keys(schema, own)) {
    const std::vector<std::string> named = schema.named_keys(own);
    budget.spend(named.size() * required.size() / 8);
    if (std::ranges::any_of(required, [&](auto& key) { return std::ranges::count(named, key) == 0; }))
      return true;
  }
  const auto differs = [&](const std::string& key) {
    return holds(schema.member(own, key), schema.member(other, key));
  };
  return std::ranges::any_of(schema.certain_keys(own), differs) || std::ranges::any_of(required, differs);
}

}  // namespace

bool takes_unnamed_keys(const Schema& schema, const Conjunction& object) {
  const std::vector<const JsonValue*> others = schema.all(object, "additionalProperties");
  return std::ranges::any_of(others, [](const JsonValue* given) { return given->text != "false"; }) ||
         !schema.all(object, "patternProperties").empty() ||
         (others.empty() && schema.all(object, "properties").empty());
}

void require_exclusive_branches(const Schema& schema, const Conjunction& value, Budget& budget) {
  const std::vector<Conjunction> branches = schema.branches(value);
  for (size_t i = 0; i < branches.size(); ++i) {
    for (size_t j = 0; j < branches.size(); ++j) {
      if (i == j || excludes(schema, branches[i], branches[j], 0, budget)) continue;
      schema.refuse(
          *value.choices.back(),
          fmt::format(
              "cannot be enforced, as a value might satisfy both branch {} and branch {}; use anyOf, or "
              "give each a required property with a const of its own",
              i, j));
    }
  }
}

}  // namespace telquel::constraint
