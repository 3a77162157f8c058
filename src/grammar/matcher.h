#pragma once

#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "grammar/grammar.h"
#include "grammar/text_sets.h"

namespace telquel::constraint {

// Matches bytes against a Grammar, as a lazy DFA: states are built only when they are first reached.
//
// A state is the set of stacks that a parser could have, held as a graph-structured stack. Stacks with the
// same top frame share that frame, and equal sets are interned, so similar alternatives do not multiply as
// they nest.
class Matcher {
 public:
  using State = int32_t;
  static constexpr State kDead = 0;

  // `grammar` and `budget` must outlive the Matcher.
  Matcher(const Grammar& grammar, Budget& budget);

  State start(Node root);

  // Steps by one byte when looking ahead to build a token mask. It does not record the text of an open key
  // (see Members), as each token of the vocabulary would then need its own states. An unrecorded key could be
  // repeated, so the look-ahead may complete at most one open key in each container.
  State next(State state, uint8_t byte) {
    const State known = table_[state * size_t{256} + byte];
    return known != kUnknown ? known : find_next(state, byte);
  }

  // Steps over bytes that were actually generated, and records the text of open keys (see Members). `state`
  // must have come from start(), advance() or adopt().
  State advance(State state, std::string_view bytes);

  bool may_end(State state) { return options(state).may_end; }
  bool may_go_on(State state) { return !options(state).moves.empty() || !options(state).open_keys.empty(); }

  // Whether at least `count` distinct texts, not counting those in `old`, complete a match from `state`.
  bool has_new_texts(State state, TextSets::Set old, int64_t count);

  // Returns n such that any text of up to n plain characters (see plain_chars()) may come next.
  int plain_room(State state) { return options(state).plain_room; }

  // Whether the cached states take so much memory that the caller should move to a new matcher, with adopt().
  bool is_crowded() const;
  // Copies `state` from `other` into this matcher, which must be new. `other` cannot be used afterwards.
  State adopt(Matcher& other, State state);

 private:
  static constexpr State kUnknown = -1;

  // The extra state of a frame for a Members node: the keys seen so far, and the key being matched.
  struct Keys {
    enum Phase : uint8_t {
      kInNamedKey,
      kInOpenKey,
      kAfterNamed,
      kAfterOpen
    };  // each key starts in kInNamedKey
    static constexpr TextSets::Prefix kNotRecorded = -1;

    Phase phase = kInNamedKey;
    bool lacks_one = false;  // an earlier key was not recorded (see next()), so it is not in `seen`
    int required = 0;        // how many of the keys in `seen` are required
    TextSets::Set seen = TextSets::kNone;
    int index = 0;                           // the current member's index in Members::named or ::open
    TextSets::Set rivals = TextSets::kNone;  // suffixes of the seen keys that match the open key so far
    TextSets::Prefix text = TextSets::kEmptyPrefix;  // the open key so far
    auto operator<=>(const Keys&) const = default;
  };

  // A stack frame: a node, and how much of it has been matched.
  struct Frame {
    Node node;
    int count = 0;  // the parts, characters or members matched so far
    // For a Text node, its automaton's state. For Members, the bytes read of a named key, or an open key's
    // State.
    int state = 0;
    Keys keys;
    auto operator<=>(const Frame&) const = default;
  };

  using StacksId = int32_t;
  using Top = std::pair<Frame, StacksId>;  // a top frame, and the stacks that may lie beneath it

  struct Stacks {
    bool has_empty = false;
    std::vector<Top> tops;  // sorted by frame, with no frame repeated
    auto operator<=>(const Stacks&) const = default;
  };

  struct Options {
    StacksId stacks;
    bool is_known = false, may_end = false;
    int plain_room = 0;
    std::vector<std::pair<const ByteSet*, StacksId>> moves;
    // Frames inside an open key, whose moves are computed on demand for each byte.
    std::vector<Top> open_keys;
    std::map<std::vector<int32_t>, State> by_effect;  // caches the states that open_keys lead to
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
  std::deque<Options> options_;  // a deque, since it grows while an entry is being filled
  std::vector<State> table_;     // [state][byte]
  size_t entries_ = 0;           // the size of all the tables above, for is_crowded()
  TextSets sets_;                // kept by adopt(), as it grows only with the reply's length
};

}  // namespace telquel::constraint
