#pragma once

#include <array>
#include <bitset>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/automaton.h"

namespace telquel::constraint {

using Node = int32_t;
using ByteSet = std::bitset<256>;

inline constexpr Node kNothing = 0;  // matches no text
inline constexpr Node kEmpty = 1;    // matches the empty text

// How characters become bytes.
enum class Encoding {
  kJson,           // as inside a string's quotes
  kCanonicalJson,  // so, but in one way only: with an escape just where JSON needs one
  kUtf8,           // as they are
  kMarked,         // so, and with markers
};

// Most tokens are made of these alone, and most free texts take any of them.
const CharSet& plain_chars();

struct Lengths {
  int min = 0, max = kUnbounded;
  auto operator<=>(const Lengths&) const = default;
};

// An automaton's texts of certain lengths. Characters are counted while matching, so long limits cost
// nothing.
struct Text {
  struct Edge {
    Node spelling;
    int to;
  };
  struct State {
    bool accepts = false;
    bool keeps_plain = false;  // every plain character leads back here
    std::vector<Edge> edges;
  };

  std::vector<State> states;
  // [n][state]: the fewest characters, but at least n, that lead to acceptance; kUnbounded if none do.
  std::vector<int> fewest;

  int fewest_from(int state, int at_least) const { return fewest[at_least * states.size() + state]; }
};

// One or more members in any order, of which no two have the same key: those of an object, or the items of an
// array that must all differ.
struct Members {
  struct Named {
    std::string key;  // as it is written
    Node rest;        // all that follows the key, such as a colon and a value
    bool is_required = false;
  };
  // Stands for many keys. `key` holds no Members, has one spelling for each key, and matches no named one.
  struct Open {
    Node key, rest;
    Lengths places;  // how many members may come before it
  };

  std::vector<Named> named;
  std::vector<Open> open;
  Node separator = kEmpty;
  Lengths counts;
  int required = 0;  // how many of the named ones are; Grammar::members() counts them
};

// A set of byte strings, as nodes that refer only to earlier ones. Any node but kNothing matches some text,
// so whatever has begun to match can be finished.
class Grammar {
 public:
  struct Rule {
    enum class Kind { kBytes, kSequence, kChoice, kRepeat, kText, kMembers };

    Kind kind;
    std::vector<Node> parts;
    Lengths lengths;  // of a repeat or a text
    int index = 0;    // of the bytes, the text or the members
  };

  // `budget` must last while nodes are added.
  explicit Grammar(Budget& budget);

  Node bytes(const ByteSet& set);
  Node literal(std::string_view text);
  Node sequence(std::vector<Node> parts);
  Node choice(std::vector<Node> parts);
  Node optional(Node part) { return choice({kEmpty, part}); }
  Node repeat(Node part, Lengths times = {});  // `part` must not match the empty text
  Node text(const Automaton& automaton, Encoding encoding, Lengths lengths = {});
  // There must be enough keys to reach `members.counts.min`, whichever come first.
  Node members(Members members);

  const Rule& rule(Node node) const { return rules_[node]; }
  const ByteSet& bytes_of(const Rule& rule) const { return byte_sets_[rule.index]; }
  const Text& text_of(const Rule& rule) const { return texts_[rule.index]; }
  const Members& members_of(const Rule& rule) const { return members_[rule.index]; }
  Budget& budget() { return *budget_; }

 private:
  Node add(Rule rule);
  Node spelling(const CharSet& chars, Encoding encoding);

  Budget* budget_;
  std::vector<Rule> rules_;
  std::deque<ByteSet> byte_sets_;  // a matcher points at them while more are added
  std::vector<Text> texts_;
  std::vector<Members> members_;
  std::array<Node, 256> single_bytes_{};
  std::map<std::pair<CharSet, Encoding>, Node> spellings_;
};

}  // namespace telquel::constraint
