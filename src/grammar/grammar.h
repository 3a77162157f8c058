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

// How characters are encoded as bytes.
enum class Encoding {
  kJson,           // as inside a JSON string
  kCanonicalJson,  // as kJson, but escaped only where JSON requires it, so each text has one spelling
  kUtf8,           // plain UTF-8
  kMarked,         // UTF-8, plus the bytes that stand for marker tokens (see Markers)
};

// The *plain* characters: all but control characters, double quotes, backslashes and '<'. Most tokens contain
// only plain characters, and most free text accepts them all, so a token mask can allow such tokens in bulk.
const CharSet& plain_chars();

struct Lengths {
  int min = 0, max = kUnbounded;
  auto operator<=>(const Lengths&) const = default;
};

// A grammar node that matches the texts an automaton accepts, within limits on their length. The Matcher
// counts characters as it goes, so a large limit adds no automaton states.
struct Text {
  struct Edge {
    Node spelling;
    int to;
  };
  struct State {
    bool accepts = false;
    bool keeps_plain = false;  // every plain character (see plain_chars()) loops back to this state
    std::vector<Edge> edges;
  };

  std::vector<State> states;
  // [n][state]: the length of the shortest text of at least n characters that leads from the state to
  // acceptance; kUnbounded if there is none.
  std::vector<int> fewest;

  int fewest_from(int state, int at_least) const { return fewest[at_least * states.size() + state]; }
};

// A grammar node that matches one or more members in any order, with no key repeated. It is used for an
// object's members, and for the items of a uniqueItems array.
struct Members {
  struct Named {
    std::string key;  // exactly as generated, including any quotes
    Node rest;        // all that follows the key, such as a colon and a value
    bool is_required = false;
  };
  // An *open* member, whose key is any text that the node `key` matches. That node must contain no Members,
  // have one spelling for each key, and match no named key.
  struct Open {
    Node key, rest;
    Lengths places;  // the fewest and most members that may come before this one
  };

  std::vector<Named> named;
  std::vector<Open> open;
  Node separator = kEmpty;
  Lengths counts;
  int required = 0;  // the number of required named members; Grammar::members() sets it
};

// A grammar over bytes, without recursion: a node refers only to earlier nodes. Every node but kNothing
// matches some text, so a partial match can always be completed.
class Grammar {
 public:
  struct Rule {
    enum class Kind { kBytes, kSequence, kChoice, kRepeat, kText, kMembers };

    Kind kind;
    std::vector<Node> parts;
    Lengths lengths;  // for kRepeat and kText
    int index = 0;    // into byte_sets_, texts_ or members_, by kind
  };

  // `budget` must stay alive for as long as nodes are added.
  explicit Grammar(Budget& budget);

  Node bytes(const ByteSet& set);
  Node literal(std::string_view text);
  Node sequence(std::vector<Node> parts);
  Node choice(std::vector<Node> parts);
  Node optional(Node part) { return choice({kEmpty, part}); }
  Node repeat(Node part, Lengths times = {});  // `part` must not match the empty text
  Node text(const Automaton& automaton, Encoding encoding, Lengths lengths = {});
  // There must be enough distinct keys to reach `members.counts.min`, whichever ones are generated first.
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
  // A deque, since a Matcher keeps pointers to its elements while more are added.
  std::deque<ByteSet> byte_sets_;
  std::vector<Text> texts_;
  std::vector<Members> members_;
  std::array<Node, 256> single_bytes_{};
  std::map<std::pair<CharSet, Encoding>, Node> spellings_;
};

}  // namespace telquel::constraint
