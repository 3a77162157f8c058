#pragma once

#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "grammar/grammar.h"
#include "grammar/text_sets.h"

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

  // For looking ahead. It does not record the text of an open key (see Members), as each token of the
  // vocabulary would then need states of its own. It errs on the safe side: once it has passed the end of one
  // open key, it does not pass the end of another in the same container.
  State next(State state, uint8_t byte) {
    const State known = table_[state * size_t{256} + byte];
    return known != kUnknown ? known : find_next(state, byte);
  }

  // For what has really been written. `state` must have come from start(), advance() or adopt().
  State advance(State state, std::string_view bytes);

  bool may_end(State state) { return options(state).may_end; }
  bool may_go_on(State state) { return !options(state).moves.empty() || !options(state).open_keys.empty(); }

  // Whether at least `count` different texts lead from `state` to an end, besides those in `old`.
  bool has_new_texts(State state, TextSets::Set old, int64_t count);

  // Any text of at most this many plain characters can follow.
  int plain_room(State state) { return options(state).plain_room; }

  // Whether so much is remembered that it is time to start afresh.
  bool is_crowded() const;
  // The same state in this matcher, which must be new. `other` is of no use afterwards.
  State adopt(Matcher& other, State state);

 private:
  static constexpr State kUnknown = -1;

  // What a frame of Members knows of their keys.
  struct Keys {
    enum Phase : uint8_t {
      kInNamedKey,
      kInOpenKey,
      kAfterNamed,
      kAfterOpen
    };  // each key starts in the first
    static constexpr TextSets::Prefix kNotRecorded = -1;

    Phase phase = kInNamedKey;
    bool lacks_one = false;  // whether an earlier key was not recorded, and so is missing from `seen`
    int required = 0;        // how many of those in `seen` are required
    TextSets::Set seen = TextSets::kNone;
    int index = 0;                           // of the current member, among the named or the open ones
    TextSets::Set rivals = TextSets::kNone;  // the rests of the seen keys that start as the open one does
    TextSets::Prefix text = TextSets::kEmptyPrefix;  // of the open key
    auto operator<=>(const Keys&) const = default;
  };

  // How far a node has got.
  struct Frame {
    Node node;
    int count = 0;  // the parts, characters or members that it has matched
    int state = 0;  // of a text's automaton; the bytes read of a named key; or the State of an open key
    Keys keys;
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
    std::vector<Top> open_keys;  // their moves depend on the byte, and are found on demand
    std::map<std::vector<int32_t>, State> by_effect;  // the states that they have led to
  };

  class Expansion;

  StacksId intern(Stacks stacks);
  StacksId push(const Frame& frame, StacksId below) { return intern({false, {{frame, below}}}); }
  StacksId unite(std::vector<StacksId> all);
  StacksId copy(const Matcher& other, StacksId id, std::map<StacksId, StacksId>& copies);
  State state_of(StacksId stacks);
  const Options& options(State state);
  State find_next(State state, uint8_t byte);
  State step(State state, uint8_t byte, bool records);
  State step_in_open_keys(State state, uint8_t byte, bool records, std::vector<StacksId> reached);

  const Grammar* grammar_;
  Budget* budget_;
  std::map<Stacks, StacksId> ids_;
  std::vector<const Stacks*> stacks_;
  std::map<std::vector<StacksId>, StacksId> unions_;
  std::map<StacksId, State> states_;
  std::deque<Options> options_;  // more are added while one is being filled
  std::vector<State> table_;     // [state][byte]
  size_t entries_ = 0;           // in all of the above
  TextSets sets_;                // outlives crowding, as it grows only with the reply
};

}  // namespace telquel::constraint
