#pragma once

#include <compare>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/budget.h"

namespace telquel::constraint {

inline constexpr int kUnbounded = INT32_MAX;  // as a count

// The characters are Unicode's, and after them one for each byte of marked text that is not UTF-8.
inline constexpr char32_t kLastUnicode = 0x10FFFF;
inline constexpr char32_t kFirstMarker = kLastUnicode + 1;
inline constexpr char32_t kLastChar = kFirstMarker + 0xFF;

std::u32string to_chars(std::string_view marked);

struct CharRange {
  char32_t first, last;
  auto operator<=>(const CharRange&) const = default;
};

// In order, and neither overlapping nor touching.
using CharSet = std::vector<CharRange>;

CharSet normalize(std::vector<CharRange> ranges);
CharSet unite(CharSet a, const CharSet& b);
CharSet complement(const CharSet& set);  // within Unicode
CharSet clip(const CharSet& set, CharRange range);
bool contains(const CharSet& set, CharRange range);

// A deterministic finite automaton. It starts in state 0, and every edge leads towards a state that accepts.
struct Automaton {
  static constexpr int kOutside = -1;  // where it is once it can no longer accept

  struct Edge {
    CharRange chars;
    int to;
    auto operator<=>(const Edge&) const = default;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;  // in the order of their characters

    int next(char32_t c) const;
    auto operator<=>(const State&) const = default;
  };

  std::vector<State> states;

  bool accepts(std::string_view text) const;

  // Removes the edges that lead nowhere.
  void prune();

  auto operator<=>(const Automaton&) const = default;
};

// The automaton of all that can be reached from `start`. `visit(key, add)` calls `add(chars, next key)` for
// each edge in order, and returns whether the state accepts.
template <class Key, class Visit>
Automaton explore(const Key& start, Budget& budget, const Visit& visit) {
  constexpr size_t kStateCost = 32, kEdgeCost = 4;
  std::map<Key, int> numbers = {{start, 0}};
  std::vector<const Key*> keys = {&numbers.begin()->first};
  Automaton automaton;
  while (automaton.states.size() < keys.size()) {
    budget.spend(kStateCost);
    std::vector<Automaton::Edge> edges;
    const bool accepts = visit(*keys[automaton.states.size()], [&](CharRange chars, const Key& next) {
      budget.spend(kEdgeCost);
      const auto [found, is_new] = numbers.try_emplace(next, static_cast<int>(keys.size()));
      if (is_new) keys.push_back(&found->first);
      if (!edges.empty() && edges.back().to == found->second && edges.back().chars.last + 1 == chars.first) {
        edges.back().chars.last = chars.last;
      } else {
        edges.push_back({chars, found->second});
      }
    });
    automaton.states.push_back({accepts, std::move(edges)});
  }
  automaton.prune();
  return automaton;
}

Automaton any_text();
Automaton any_of(std::span<const std::string> texts, Budget& budget);
// The marked texts that hold none of `parts`.
Automaton avoiding(std::span<const std::string> parts, Budget& budget);

Automaton intersect(const Automaton& a, const Automaton& b, Budget& budget);
Automaton subtract(const Automaton& a, const Automaton& b, Budget& budget);

}  // namespace telquel::constraint
