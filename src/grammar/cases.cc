#include "grammar/cases.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "grammar/negation.h"

namespace telquel::constraint {
namespace {

constexpr size_t kMostCases = 256;
constexpr int kMostSteps = 4096;  // limits the search, but only once it has found a case

std::vector<Conjunction> branches_of_condition(const Schema& schema, Conjunction value) {
  const Fork fork = value.conditions.back();
  value.conditions.pop_back();
  if (fork.keyword == "if") {
    const Json& test = (*fork.value)["if"];
    std::vector ways = {schema.without(value, test), schema.with(value, test)};
    if (const Json* otherwise = schema.find(*fork.value, "else")) ways[0] = schema.with(ways[0], *otherwise);
    if (const Json* then = schema.find(*fork.value, "then")) ways[1] = schema.with(ways[1], *then);
    return ways;
  }
  // A dependency keyword gives two cases: the key is absent, or it is present and its dependents hold.
  const std::string& key = fork.value->keys[fork.index];
  const Json& dependents = fork.value->items[fork.index];
  Conjunction present = with_key(value, key);
  if (dependents.is_array()) {
    for (const Json& other : dependents.items) present = with_key(std::move(present), other.text);
  } else {
    present = schema.with(std::move(present), dependents);
  }
  value.breaches.push_back({"required", nullptr, key});
  return {std::move(value), std::move(present)};
}

// A conjunction that may still have alternatives to split on.
struct OpenCase {
  Conjunction value;
  // Schemas removed from `value.denied` because no value that this case generates can match them. Each is
  // paired with size() at the time of that check. Constraints added later may introduce new keys, so reopen()
  // puts the schema back if size() has changed.
  std::vector<std::pair<const Json*, size_t>> failed;

  size_t size() const { return value.parts.size() + value.breaches.size(); }

  // Moves the schemas with outdated proofs back to `denied`, and returns whether there were any.
  bool reopen() {
    for (const auto& [denied, size_then] : failed) {
      if (size_then != size()) value.denied.push_back(denied);
    }
    return std::erase_if(failed, [&](const auto& entry) { return entry.second != size(); }) > 0;
  }
};

// Splits `open` on its next choice, denied schema or condition. Returns nothing if it is settled.
std::optional<std::vector<Conjunction>> split(const Schema& schema, OpenCase& open) {
  Conjunction& value = open.value;
  if (!value.choices.empty()) return branches_of(schema, value);
  do {
    const Negation negation(schema, value);
    while (!value.denied.empty()) {
      const Json* denied = value.denied.back();
      const JsonTypes shared = negation.shared_types(*denied);
      if (shared != 0) return negation.ways_to_fail(shared);
      value.denied.pop_back();
      open.failed.emplace_back(denied, open.size());
    }
    if (!value.conditions.empty()) return branches_of_condition(schema, value);
  } while (open.reopen());
  return std::nullopt;
}

}  // namespace

std::vector<Conjunction> branches_of(const Schema& schema, Conjunction value, bool is_exclusive) {
  const Fork fork = value.choices.back();
  value.choices.pop_back();
  std::vector<Conjunction> result;
  for (const Json& branch : fork.value->items) {
    schema.budget().spend(8 + value.parts.size() + value.choices.size() + value.denied.size());
    Conjunction& own = result.emplace_back(schema.with(value, branch));
    if (fork.keyword != "oneOf" || !is_exclusive) continue;
    const int64_t earlier = std::ssize(own.denied);
    for (const Json& other : fork.value->items) {
      if (&other != &branch) own = schema.without(std::move(own), other);
    }
    // `denied` is processed from the back. Put the branch's own "not" schemas there, since they often rule
    // out all the other branches.
    std::rotate(own.denied.begin(), own.denied.begin() + earlier, own.denied.end());
  }
  return result;
}

Cases find_cases(const Schema& schema, const Conjunction& value,
                 const std::function<bool(const Conjunction&)>& viable) {
  Cases cases;
  std::vector<OpenCase> pending = {{value}};
  for (int steps = 0; !pending.empty(); ++steps) {
    if (cases.settled.size() == kMostCases || (steps > kMostSteps && !cases.settled.empty())) break;
    OpenCase open = std::move(pending.back());
    pending.pop_back();
    if (open.value.types == 0 || !viable(open.value)) continue;
    std::optional<std::vector<Conjunction>> ways = split(schema, open);
    if (!ways) {
      if (viable(open.value)) cases.settled.push_back(std::move(open.value));
      continue;
    }
    for (Conjunction& way : std::views::reverse(*ways)) {
      schema.budget().spend(16 + 4 * open.size() + open.failed.size() + way.denied.size() +
                            way.conditions.size());
      pending.push_back({std::move(way), open.failed});
    }
  }
  cases.is_complete = pending.empty();
  return cases;
}

}  // namespace telquel::constraint
