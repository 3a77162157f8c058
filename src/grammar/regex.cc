#include "grammar/regex.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

namespace telquel::constraint {
namespace {

using ExpressionKind = Expression::Kind;

// Compiles a regex to a DFA by Thompson's construction, followed by the subset construction. Each lookahead
// is compiled to a separate automaton, which runs alongside every NFA thread that has reached it.
class Searcher {
 public:
  Searcher(const Expression& expression, Budget& budget)
      : budget_(budget), steps_(1), entry_(emit(expression, kMatch)) {}

  // A DFA state is a set of live NFA threads. Unless `is_anchored`, a match may also begin at any later
  // character. `is_at_start` says whether ^ matches before the first character.
  Automaton determinize(bool is_anchored, bool is_at_start) {
    seen_.assign(2 * steps_.size(), 0);
    const Threads first = {{is_at_start ? kAtStart : entry_}};
    return explore(first, budget_, [&](const Threads& key, const auto& add) {
      const Closure closure = close(key, is_anchored);
      if (closure.matched) {
        add({0, kLastChar}, {{kMatch}});
        return true;
      }
      std::vector<char32_t> cuts = {0, kLastChar + 1};
      const auto cut = [&](CharRange range) { cuts.insert(cuts.end(), {range.first, range.last + 1}); };
      for (const Thread& thread : closure.readers) {
        if (thread.step != kMatch) std::ranges::for_each(steps_[thread.step].expression->chars, cut);
        for (const Check& check : thread.checks) {
          for (const Automaton::Edge& edge : state_of(check).edges) cut(edge.chars);
        }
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

  // A lookahead that is still undecided: its automaton must accept the rest of the text.
  struct Check {
    int automaton, state;
    auto operator<=>(const Check&) const = default;
  };

  struct Thread {
    int step;
    std::vector<Check> checks;  // sorted
    auto operator<=>(const Thread&) const = default;
  };
  using Threads = std::vector<Thread>;

  struct Step {
    ExpressionKind kind = ExpressionKind::kSequence;  // kChoice is an epsilon split to `next` and `other`
    int next = 0, other = 0;
    const Expression* expression = nullptr;
  };

  struct Closure {
    Threads readers;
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

  // Adds the NFA steps for `expression`, followed by the step `next`, and returns the index of the first
  // step.
  int emit(const Expression& expression, int next) {
    budget_.spend(8);
    const std::vector<Expression>& parts = expression.parts;
    if (expression.kind == ExpressionKind::kRepeat)
      return emit_repeat(parts[0], expression.min, expression.max, next);
    if (expression.kind == ExpressionKind::kSequence) {
      for (const Expression& part : std::views::reverse(parts)) next = emit(part, next);
      return next;
    }
    if (expression.kind != ExpressionKind::kChoice) return add_step({expression.kind, next, 0, &expression});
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

  const Automaton::State& state_of(Check check) const {
    return lookaheads_[check.automaton].states[check.state];
  }

  // Whether the lookahead succeeds whatever text follows.
  bool has_passed(Check check) const {
    const Automaton::State& state = state_of(check);
    return state.accepts && state.edges.size() == 1 && state.edges[0].to == check.state &&
           state.edges[0].chars == CharRange{0, kLastChar};
  }

  Check start_check(const Expression& ahead, bool is_at_start) {
    const int automaton = remembered(numbers_, {&ahead, is_at_start}, [&] {
      Automaton texts = Searcher(ahead.parts[0], budget_).determinize(/*is_anchored=*/true, is_at_start);
      lookaheads_.push_back(ahead.kind == ExpressionKind::kLookahead ? texts
                                                                     : subtract(any_text(), texts, budget_));
      return static_cast<int>(lookaheads_.size()) - 1;
    });
    return {automaton, 0};
  }

  Closure close(const Threads& key, bool is_anchored) {
    const bool at_start = !key.empty() && key[0].step == kAtStart;
    std::vector<std::pair<Thread, bool>> pending;  // a thread, and whether it lies after a $
    if (at_start || !is_anchored) pending.emplace_back(Thread{entry_}, false);
    for (size_t i = 0; i < key.size() && !at_start; ++i) pending.emplace_back(key[i], false);
    std::set<std::pair<Thread, bool>> seen_with_checks;
    Closure closure;
    for (++visit_; !pending.empty();) {
      const std::pair<Thread, bool> visited = std::move(pending.back());
      pending.pop_back();
      const Thread& thread = visited.first;
      const bool ended = visited.second;
      if (thread.checks.empty() ? std::exchange(seen_[2 * thread.step + (ended ? 1 : 0)], visit_) == visit_
                                : !seen_with_checks.insert(visited).second)
        continue;
      budget_.spend(1 + 8 * thread.checks.size());
      const Step& step = steps_[thread.step];
      const auto go = [&](int next, bool after_end) {
        pending.emplace_back(Thread{next, thread.checks}, after_end);
      };
      if (thread.step == kMatch) {
        closure.matched = closure.matched || (!ended && thread.checks.empty());
        closure.matches_at_end =
            closure.matches_at_end ||
            std::ranges::all_of(thread.checks, [&](Check check) { return state_of(check).accepts; });
      }
      if ((step.kind == ExpressionKind::kChars || thread.step == kMatch) && !ended)
        closure.readers.push_back(thread);
      if (step.kind == ExpressionKind::kChoice) go(step.other, ended);
      if (step.kind == ExpressionKind::kChoice || (step.kind == ExpressionKind::kStart && at_start))
        go(step.next, ended);
      if (step.kind == ExpressionKind::kEnd) go(step.next, true);
      if (step.kind == ExpressionKind::kLookahead || step.kind == ExpressionKind::kNegativeLookahead) {
        go(step.next, ended);
        pending.back().first.checks.push_back(start_check(*step.expression, at_start));
        sort_unique(pending.back().first.checks);
      }
    }
    return closure;
  }

  // Advances an NFA thread over `chars`, or returns nullopt if it cannot read them. A thread that has already
  // matched reads any character, until its lookaheads are decided.
  std::optional<Thread> follow(const Thread& thread, CharRange chars) {
    budget_.spend(1 + 4 * thread.checks.size());
    if (thread.step != kMatch && !contains(steps_[thread.step].expression->chars, chars)) return std::nullopt;
    Thread next{steps_[thread.step].next};
    for (Check check : thread.checks) {
      check.state = state_of(check).next(chars.first);
      if (check.state == Automaton::kOutside) return std::nullopt;
      if (!has_passed(check)) next.checks.push_back(check);
    }
    sort_unique(next.checks);
    return next;
  }

  Threads follow(const Threads& readers, CharRange chars) {
    Threads result;
    for (const Thread& thread : readers) {
      if (std::optional<Thread> next = follow(thread, chars)) result.push_back(std::move(*next));
    }
    sort_unique(result);
    if (!result.empty() && result[0] == Thread{kMatch}) result.resize(1);
    return result;
  }

  Budget& budget_;
  std::vector<Step> steps_;
  int entry_;
  std::vector<Automaton> lookaheads_;
  std::map<std::pair<const Expression*, bool>, int> numbers_;  // indexes into lookaheads_
  std::vector<int> seen_;  // the last visit_ that reached each step, before and after a $
  int visit_ = 0;
};

}  // namespace

Automaton compile_regex(std::string_view pattern, Budget& budget, Matches matches) {
  const Expression expression = parse_regex(pattern, matches, budget);
  return Searcher(expression, budget).determinize(/*is_anchored=*/false, /*is_at_start=*/true);
}

}  // namespace telquel::constraint
