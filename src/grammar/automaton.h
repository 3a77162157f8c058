#pragma once

#include <compare>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/budget.h"

namespace telquel::constraint {

inline constexpr int kUnbounded = INT32_MAX;  // as a count or a length: no limit

// The automata's alphabet is Unicode, followed by one character for each byte that is not valid UTF-8. In
// *marked text* such a byte stands for a marker token: see Markers.
inline constexpr char32_t kLastUnicode = 0x10FFFF;
inline constexpr char32_t kFirstMarker = kLastUnicode + 1;
inline constexpr char32_t kLastChar = kFirstMarker + 0xFF;

std::u32string to_chars(std::string_view marked);

struct CharRange {
  char32_t first, last;
  auto operator<=>(const CharRange&) const = default;
};

// Sorted ranges that neither overlap nor touch.
using CharSet = std::vector<CharRange>;

CharSet normalize(std::vector<CharRange> ranges);
CharSet unite(CharSet a, const CharSet& b);
CharSet complement(const CharSet& set);  // relative to Unicode, so it has no markers
CharSet clip(const CharSet& set, CharRange range);
bool contains(const CharSet& set, CharRange range);

// A deterministic finite automaton. It starts in state 0, and an accepting state is reachable from the target
// of every edge.
struct Automaton {
  static constexpr int kOutside = -1;  // the dead state, from which no text is accepted

  struct Edge {
    CharRange chars;
    int to;
    auto operator<=>(const Edge&) const = default;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;  // sorted by character

    int next(char32_t c) const;
    auto operator<=>(const State&) const = default;
  };

  std::vector<State> states;

  bool accepts(std::string_view text) const;

  // Removes the edges to states from which no accepting state can be reached.
  void prune();

  auto operator<=>(const Automaton&) const = default;
};

// Builds an automaton by breadth-first search from `start`, with a state for each distinct key. `visit(key,
// add)` calls `add(chars, next key)` for each edge in order, and returns whether the state accepts.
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
// Accepts the marked texts that contain none of `parts`.
Automaton avoiding(std::span<const std::string> parts, Budget& budget);

Automaton intersect(const Automaton& a, const Automaton& b, Budget& budget);
Automaton subtract(const Automaton& a, const Automaton& b, Budget& budget);

}  // namespace telquel::constraint
