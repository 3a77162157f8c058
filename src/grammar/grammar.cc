#include "grammar/grammar.h"

#include <algorithm>

#include "grammar/spelling.h"

namespace telquel::constraint {
namespace {

using RuleKind = Grammar::Rule::Kind;

void find_fewest(Text& text, int min, Budget& budget) {
  const size_t count = text.states.size();
  std::vector<std::vector<int>> sources(count);
  std::vector<int> queue;
  size_t edges = 0;
  text.fewest.assign(count, kUnbounded);
  for (int i = 0; i < std::ssize(text.states); ++i) {
    for (const Text::Edge& edge : text.states[i].edges) sources[edge.to].push_back(i);
    edges += text.states[i].edges.size();
    if (text.states[i].accepts) text.fewest[queue.emplace_back(i)] = 0;
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int source : sources[queue[i]]) {
      if (text.fewest[source] != kUnbounded) continue;
      text.fewest[source] = text.fewest[queue[i]] + 1;
      queue.push_back(source);
    }
  }
  budget.spend((count + edges) * min);
  for (int at_least = 1; at_least <= min; ++at_least) {
    for (const Text::State& state : text.states) {
      int best = kUnbounded;
      for (const Text::Edge& edge : state.edges)
        best = std::min(best, text.fewest_from(edge.to, at_least - 1));
      text.fewest.push_back(best == kUnbounded ? best : best + 1);
    }
  }
}

}  // namespace

const CharSet& plain_chars() {
  static const CharSet chars = complement({{0, 0x1F}, {'"', '"'}, {'<', '<'}, {'\\', '\\'}});
  return chars;
}

Grammar::Grammar(Budget& budget) : budget_(&budget), rules_{{RuleKind::kChoice}, {RuleKind::kSequence}} {}

Node Grammar::add(Rule rule) {
  budget_->spend(16 + rule.parts.size());
  rules_.push_back(std::move(rule));
  return static_cast<Node>(rules_.size()) - 1;
}

Node Grammar::bytes(const ByteSet& set) {
  if (set.none()) return kNothing;
  byte_sets_.push_back(set);
  return add({.kind = RuleKind::kBytes, .index = static_cast<int>(byte_sets_.size()) - 1});
}

Node Grammar::literal(std::string_view text) {
  std::vector<Node> parts;
  for (const char c : text) {
    Node& node = single_bytes_[static_cast<uint8_t>(c)];
    if (node == kNothing) node = bytes(ByteSet().set(static_cast<uint8_t>(c)));
    parts.push_back(node);
  }
  return sequence(std::move(parts));
}

Node Grammar::sequence(std::vector<Node> parts) {
  if (std::ranges::count(parts, kNothing) > 0) return kNothing;
  std::erase(parts, kEmpty);
  if (parts.size() < 2) return parts.empty() ? kEmpty : parts[0];
  return add({RuleKind::kSequence, std::move(parts)});
}

Node Grammar::choice(std::vector<Node> parts) {
  std::erase(parts, kNothing);
  if (parts.size() < 2) return parts.empty() ? kNothing : parts[0];
  return add({RuleKind::kChoice, std::move(parts)});
}

Node Grammar::repeat(Node part, Lengths times) {
  if (times.min > times.max) return kNothing;
  if (part == kNothing || times.max == 0) return times.min == 0 ? kEmpty : kNothing;
  return add({RuleKind::kRepeat, {part}, times});
}

Node Grammar::spelling(const CharSet& chars, Encoding encoding) {
  budget_->spend(4 + chars.size());
  return remembered(spellings_, {chars, encoding}, [&] { return spell_chars(*this, chars, encoding); });
}

Node Grammar::text(const Automaton& automaton, Encoding encoding, Lengths lengths) {
  if (lengths.min > lengths.max) return kNothing;
  Text text;
  for (const Automaton::State& given : automaton.states) {
    budget_->spend(16 + given.edges.size());
    std::map<int, CharSet> by_target;
    for (const Automaton::Edge& edge : given.edges) by_target[edge.to].push_back(edge.chars);
    Text::State state{given.accepts};
    for (const auto& [to, chars] : by_target) {
      if (const Node node = spelling(chars, encoding); node != kNothing) state.edges.push_back({node, to});
    }
    const CharSet& staying = by_target[static_cast<int>(text.states.size())];
    state.keeps_plain =
        std::ranges::all_of(plain_chars(), [&](CharRange range) { return contains(staying, range); });
    text.states.push_back(std::move(state));
  }
  find_fewest(text, lengths.min, *budget_);
  const int shortest = text.fewest_from(0, lengths.min);
  if (shortest == kUnbounded || shortest > lengths.max) return kNothing;
  texts_.push_back(std::move(text));
  return add({.kind = RuleKind::kText, .lengths = lengths, .index = static_cast<int>(texts_.size()) - 1});
}

Node Grammar::members(Members members) {
  for (const Members::Named& named : members.named) {
    budget_->spend(8 + named.key.size() / 8);
    if (named.is_required && named.rest == kNothing) return kNothing;
    if (named.is_required) ++members.required;
  }
  std::erase_if(members.named, [](const Members::Named& named) { return named.rest == kNothing; });
  std::erase_if(members.open,
                [](const Members::Open& open) { return open.key == kNothing || open.rest == kNothing; });
  if (std::max({1, members.counts.min, members.required}) > members.counts.max) return kNothing;
  const auto may_be_first = [](const Members::Open& open) { return open.places.min == 0; };
  if (members.named.empty() && std::ranges::none_of(members.open, may_be_first)) return kNothing;
  std::ranges::sort(members.named, {}, &Members::Named::key);
  members_.push_back(std::move(members));
  return add({.kind = RuleKind::kMembers, .index = static_cast<int>(members_.size()) - 1});
}

}  // namespace telquel::constraint
