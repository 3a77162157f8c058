#include "grammar/text_sets.h"

#include <algorithm>
#include <span>

namespace telquel::constraint {

TextSets::Set TextSets::add(TrieNode node) {
  nodes_.push_back(node);
  return static_cast<Set>(nodes_.size()) - 1;
}

// Path copying: only the trie nodes on the text's path are copied, and all others are shared.
TextSets::Set TextSets::with(Set set, const std::string& text) {
  const auto [found, is_new] = additions_.try_emplace({set, text});
  if (!is_new) return found->second;
  std::vector<Set> path = {set};
  for (const char byte : text) path.push_back(after(path.back(), byte));
  Set result = add({nodes_[path.back()].first_edge, nodes_[path.back()].edges, true});
  for (size_t i = text.size(); i-- > 0;) {
    const TrieNode old = nodes_[path[i]];
    const Edge fresh{static_cast<uint8_t>(text[i]), result};
    const auto first = static_cast<int32_t>(edges_.size());
    for (int32_t edge = old.first_edge; edge < old.first_edge + old.edges; ++edge) {
      if (edges_[edge].byte != fresh.byte) edges_.push_back(edges_[edge]);
    }
    edges_.insert(std::ranges::lower_bound(edges_.begin() + first, edges_.end(), fresh.byte, {}, &Edge::byte),
                  fresh);
    result = add({first, static_cast<int16_t>(std::ssize(edges_) - first), old.has_empty});
  }
  return found->second = result;
}

TextSets::Set TextSets::after(Set set, uint8_t byte) const {
  const std::span<const Edge> edges = std::span(edges_).subspan(nodes_[set].first_edge, nodes_[set].edges);
  const auto found = std::ranges::lower_bound(edges, byte, {}, &Edge::byte);
  return found != edges.end() && found->byte == byte ? found->to : kNone;
}

bool TextSets::has(Set set, std::string_view text) const {
  for (const char byte : text) set = after(set, byte);
  return has_empty(set);
}

TextSets::Prefix TextSets::extend(Prefix prefix, uint8_t byte) {
  for (Prefix child = prefixes_[prefix].first_child; child != 0; child = prefixes_[child].sibling) {
    if (prefixes_[child].byte == byte) return child;
  }
  prefixes_.push_back({.parent = prefix, .sibling = prefixes_[prefix].first_child, .byte = byte});
  return prefixes_[prefix].first_child = static_cast<Prefix>(prefixes_.size()) - 1;
}

std::string TextSets::text_of(Prefix prefix) const {
  std::string text;
  for (; prefix != kEmptyPrefix; prefix = prefixes_[prefix].parent)
    text += static_cast<char>(prefixes_[prefix].byte);
  std::ranges::reverse(text);
  return text;
}

}  // namespace telquel::constraint
