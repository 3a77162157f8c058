#include "engine/constraint/regex.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engine/constraint/regex_syntax.h"

namespace telquel::constraint {
namespace {

using ExpressionKind = Expression::Kind;

// Thompson's construction, followed by the subset construction.
class Searcher {
 public:
  Searcher(const Expression& expression, Budget& budget)
      : budget_(budget), steps_(1), entry_(emit(expression, kMatch)) {}

  // A state is the steps that are under way. A match may also begin at any character.
  Automaton determinize() {
    seen_.assign(2 * steps_.size(), 0);
    return explore(std::vector{kAtStart}, budget_, [this](const std::vector<int>& key, const auto& add) {
      const Closure closure = close(key);
      if (closure.matched) {
        add({0, kLastChar}, {kMatch});
        return true;
      }
      std::vector<char32_t> cuts = {0, kLastChar + 1};
      for (const int step : closure.readers) {
        for (const CharRange range : *steps_[step].chars)
          cuts.insert(cuts.end(), {range.first, range.last + 1});
      }
      budget_.spend(cuts.size());
      sort_unique(cuts);
      for (size_t i = 0; i + 1 < cuts.size(); ++i) {
        const CharRange chars{cuts[i], cuts[i + 1] - 1};
        add(chars, follow(closure.readers, chars));
      }
      return closure.matches_at_end;
    });
  }

 private:
  static constexpr int kMatch = 0, kAtStart = -1;

  struct Step {
    ExpressionKind kind = ExpressionKind::kSequence;  // kChoice goes both ways without reading
    int next = 0, other = 0;
    const CharSet* chars = nullptr;
  };

  struct Closure {
    std::vector<int> readers;
    bool matched = false, matches_at_end = false;
  };

  template <class T>
  static void sort_unique(std::vector<T>& values) {
    std::ranges::sort(values);
    values.erase(std::ranges::unique(values).begin(), values.end());
  }

  int add_step(Step step) {
    steps_.push_back(step);
    return static_cast<int>(steps_.size()) - 1;
  }

  // The first step of `expression`, which goes on to `next`.
  int emit(const Expression& expression, int next) {
    budget_.spend(8);
    const std::vector<Expression>& parts = expression.parts;
    if (expression.kind == ExpressionKind::kRepeat)
      return emit_repeat(parts[0], expression.min, expression.max, next);
    if (expression.kind == ExpressionKind::kSequence) {
      for (const Expression& part : std::views::reverse(parts)) next = emit(part, next);
      return next;
    }
    if (expression.kind != ExpressionKind::kChoice)
      return add_step({expression.kind, next, 0, &expression.chars});
    int first = emit(parts[0], next);
    for (size_t i = 1; i < parts.size(); ++i)
      first = add_step({ExpressionKind::kChoice, first, emit(parts[i], next)});
    return first;
  }

  int emit_repeat(const Expression& part, int min, int max, int next) {
    int first = next;
    if (max == kUnbounded) {
      first = add_step({ExpressionKind::kChoice, next});
      const int body = emit(part, first);
      steps_[first].other = body;
    }
    for (int i = min; max != kUnbounded && i < max; ++i)
      first = add_step({ExpressionKind::kChoice, next, emit(part, first)});
    for (int i = 0; i < min; ++i) first = emit(part, first);
    return first;
  }

  Closure close(const std::vector<int>& key) {
    const bool at_start = key == std::vector{kAtStart};
    std::vector<std::pair<int, bool>> pending = {{entry_, false}};  // a step, and whether it lies after a $
    for (size_t i = 0; i < key.size() && !at_start; ++i) pending.emplace_back(key[i], false);
    Closure closure;
    for (++visit_; !pending.empty();) {
      const auto [index, ended] = pending.back();
      pending.pop_back();
      if (std::exchange(seen_[2 * index + (ended ? 1 : 0)], visit_) == visit_) continue;
      budget_.spend(1);
      const Step& step = steps_[index];
      if (index == kMatch) (ended ? closure.matches_at_end : closure.matched) = true;
      if (step.kind == ExpressionKind::kChars && !ended) closure.readers.push_back(index);
      if (step.kind == ExpressionKind::kChoice)
        pending.insert(pending.end(), {{step.next, ended}, {step.other, ended}});
      if (step.kind == ExpressionKind::kStart && at_start) pending.emplace_back(step.next, ended);
      if (step.kind == ExpressionKind::kEnd) pending.emplace_back(step.next, true);
    }
    return closure;
  }

  std::vector<int> follow(const std::vector<int>& readers, CharRange chars) {
    budget_.spend(readers.size());
    std::vector<int> next;
    for (const int step : readers) {
      if (contains(*steps_[step].chars, chars)) next.push_back(steps_[step].next);
    }
    sort_unique(next);
    if (!next.empty() && next[0] == kMatch) next.resize(1);
    return next;
  }

  Budget& budget_;
  std::vector<Step> steps_;
  int entry_;
  std::vector<int> seen_;  // the last visit to each step, before and after a $
  int visit_ = 0;
};

}  // namespace

Automaton compile_regex(std::string_view pattern, Budget& budget) {
  const Regex regex = parse_regex(pattern, budget);
  Automaton result = Searcher(regex.body, budget).determinize();
  for (const Expression& ahead : regex.required)
    result = intersect(result, Searcher(ahead, budget).determinize(), budget);
  for (const Expression& ahead : regex.forbidden)
    result = subtract(result, Searcher(ahead, budget).determinize(), budget);
  return result;
}

}  // namespace telquel::constraint
