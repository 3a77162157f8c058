#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "engine/constraint/grammar.h"

namespace telquel::constraint {

// A grammar's deterministic automaton over bytes, made only as far as it is walked.
//
// A state is the set of stacks that a parser could have. Stacks with the same top share it, and equal sets
// are one object, so alternatives that look alike do not multiply as they nest.
class Matcher {
 public:
  using State = int32_t;
  static constexpr State kDead = 0;

  // Both must outlive this.
  Matcher(const Grammar& grammar, Budget& budget);

  State start(Node root);

  State next(State state, uint8_t byte) {
    const State known = table_[state * size_t{256} + byte];
    return known != kUnknown ? known : find_next(state, byte);
  }

  State next(State state, std::string_view bytes);

  bool may_end(State state) { return options(state).may_end; }
  bool may_go_on(State state) { return !options(state).moves.empty(); }

  // Any text of at most this many plain characters can follow.
  int plain_room(State state) { return options(state).plain_room; }

  // Whether so much is remembered that it is time to start afresh.
  bool is_crowded() const;
  // The same state in this matcher.
  State adopt(const Matcher& other, State state);

 private:
  static constexpr State kUnknown = -1;

  // How far a node has got: the parts or characters that it has matched, and the state of its text.
  struct Frame {
    Node node;
    int count = 0, state = 0;
    auto operator<=>(const Frame&) const = default;
  };

  using StacksId = int32_t;
  using Top = std::pair<Frame, StacksId>;  // with what may lie beneath it

  struct Stacks {
    bool has_empty = false;
    std::vector<Top> tops;  // in the order of their frames, which all differ
    auto operator<=>(const Stacks&) const = default;
  };

  struct Options {
    StacksId stacks;
    bool is_known = false, may_end = false;
    int plain_room = 0;
    std::vector<std::pair<const ByteSet*, StacksId>> moves;
  };

  class Expansion;

  StacksId intern(Stacks stacks);
  StacksId push(Frame frame, StacksId below) { return intern({false, {{frame, below}}}); }
  StacksId unite(std::vector<StacksId> all);
  StacksId copy(const Matcher& other, StacksId id, std::map<StacksId, StacksId>& copies);
  State state_of(StacksId stacks);
  const Options& options(State state);
  State find_next(State state, uint8_t byte);

  const Grammar* grammar_;
  Budget* budget_;
  std::map<Stacks, StacksId> ids_;
  std::vector<const Stacks*> stacks_;
  std::map<std::vector<StacksId>, StacksId> unions_;
  std::map<StacksId, State> states_;
  std::vector<Options> options_;
  std::vector<State> table_;  // [state][byte]
  size_t entries_ = 0;        // in all of the above
};

}  // namespace telquel::constraint
