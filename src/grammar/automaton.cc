#include "grammar/automaton.h"

#include <algorithm>
#include <utility>

#include "base/utf8.h"

namespace telquel::constraint {
namespace {

// The first edge that does not end before `c`.
auto edge_from(const Automaton::State& state, char32_t c) {
  return std::ranges::lower_bound(state.edges, c, {},
                                  [](const Automaton::Edge& edge) { return edge.chars.last; });
}

// The product construction: accepts the texts of `a` that `b` accepts if `in_b`, or that `b` rejects if not.
Automaton combine(const Automaton& a, const Automaton& b, bool in_b, Budget& budget) {
  constexpr int kOutside = Automaton::kOutside;
  static const Automaton::State kDead;
  return explore(std::pair(0, 0), budget, [&](std::pair<int, int> key, const auto& add) {
    const Automaton::State& other = key.second == kOutside ? kDead : b.states[key.second];
    budget.spend(a.states[key.first].edges.size());
    for (const auto& [chars, to] : a.states[key.first].edges) {
      char32_t next = chars.first;
      for (auto edge = edge_from(other, next); edge != other.edges.end() && edge->chars.first <= chars.last;
           ++edge) {
        if (!in_b && next < edge->chars.first) add({next, edge->chars.first - 1}, {to, kOutside});
        add({std::max(next, edge->chars.first), std::min(chars.last, edge->chars.last)}, {to, edge->to});
        next = edge->chars.last + 1;
      }
      if (!in_b && next <= chars.last) add({next, chars.last}, {to, kOutside});
    }
    return a.states[key.first].accepts && other.accepts == in_b;
  });
}

}  // namespace

std::u32string to_chars(std::string_view marked) {
  std::u32string chars;
  while (!marked.empty()) {
    const Utf8Char c = first_utf8_char(marked);
    chars += c.status == Utf8Char::kValid ? c.code : kFirstMarker + static_cast<uint8_t>(marked[0]);
    marked.remove_prefix(c.length);
  }
  return chars;
}

CharSet normalize(std::vector<CharRange> ranges) {
  std::ranges::sort(ranges);
  CharSet set;
  for (const CharRange range : ranges) {
    if (set.empty() || set.back().last + 1 < range.first) set.push_back(range);
    set.back().last = std::max(set.back().last, range.last);
  }
  return set;
}

CharSet unite(CharSet a, const CharSet& b) {
  a.insert(a.end(), b.begin(), b.end());
  return normalize(std::move(a));
}

CharSet complement(const CharSet& set) {
  CharSet others;
  char32_t next = 0;
  for (const CharRange range : set) {
    if (next < range.first) others.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastUnicode) others.push_back({next, kLastUnicode});
  return others;
}

CharSet clip(const CharSet& set, CharRange range) {
  CharSet part;
  for (auto it = std::ranges::lower_bound(set, range.first, {}, &CharRange::last);
       it != set.end() && it->first <= range.last; ++it)
    part.push_back({std::max(it->first, range.first), std::min(it->last, range.last)});
  return part;
}

bool contains(const CharSet& set, CharRange range) {
  const auto found = std::ranges::lower_bound(set, range.last, {}, &CharRange::last);
  return found != set.end() && found->first <= range.first;
}

int Automaton::State::next(char32_t c) const {
  const auto edge = edge_from(*this, c);
  return edge != edges.end() && edge->chars.first <= c ? edge->to : kOutside;
}

bool Automaton::accepts(std::string_view text) const {
  int state = 0;
  for (const char32_t c : to_chars(text)) {
    state = states[state].next(c);
    if (state == kOutside) return false;
  }
  return states[state].accepts;
}

void Automaton::prune() {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> found;
  for (int i = 0; i < std::ssize(states); ++i) {
    for (const Edge& edge : states[i].edges) sources[edge.to].push_back(i);
    if (states[i].accepts) found.push_back(i);
  }
  std::vector<bool> live(states.size());
  while (!found.empty()) {
    const int state = found.back();
    found.pop_back();
    if (!live[state]) found.insert(found.end(), sources[state].begin(), sources[state].end());
    live[state] = true;
  }
  for (State& state : states) std::erase_if(state.edges, [&](const Edge& edge) { return !live[edge.to]; });
}

Automaton any_text() { return {{{true, {{{0, kLastChar}, 0}}}}}; }

Automaton any_of(std::span<const std::string> texts, Budget& budget) {
  std::vector<std::u32string> sorted;
  for (const std::string& text : texts) sorted.push_back(to_chars(text));
  std::ranges::sort(sorted);
  Automaton trie{{{}}};
  for (const std::u32string& text : sorted) {
    budget.spend(8 * text.size());
    int state = 0;
    for (const char32_t c : text) {
      std::vector<Automaton::Edge>& edges = trie.states[state].edges;
      const bool is_new = edges.empty() || edges.back().chars.first != c;
      if (is_new) edges.push_back({{c, c}, static_cast<int>(trie.states.size())});
      state = edges.back().to;
      if (is_new) trie.states.emplace_back();
    }
    trie.states[state].accepts = true;
  }
  return trie;
}

// As in Aho-Corasick matching, a state is the longest suffix of the text that is a prefix of one of `parts`.
Automaton avoiding(std::span<const std::string> parts, Budget& budget) {
  std::vector<std::u32string> banned;
  std::u32string letters;
  for (const std::string& part : parts) letters += banned.emplace_back(to_chars(part));
  std::ranges::sort(letters);
  return explore(std::u32string(), budget, [&](const std::u32string& key, const auto& add) {
    char32_t next = 0;
    for (const char32_t c : letters) {
      if (c < next) continue;
      if (next < c) add({next, c - 1}, {});
      next = c + 1;
      std::u32string text = key + c;
      if (std::ranges::any_of(banned, [&](auto& part) { return text.ends_with(part); })) continue;
      while (std::ranges::none_of(banned, [&](auto& part) { return part.starts_with(text); }))
        text.erase(0, 1);
      add({c, c}, text);
    }
    if (next <= kLastChar) add({next, kLastChar}, {});
    return true;
  });
}

Automaton intersect(const Automaton& a, const Automaton& b, Budget& budget) {
  return combine(a, b, true, budget);
}

Automaton subtract(const Automaton& a, const Automaton& b, Budget& budget) {
  return combine(a, b, false, budget);
}

}  // namespace telquel::constraint
