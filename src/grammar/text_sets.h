#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace telquel::constraint {

// The keys or items that a container already has, as persistent tries: adding a text gives a new set and
// leaves the old one as it was, at a cost that does not depend on the set's size.
class TextSets {
 public:
  using Set = int32_t;
  static constexpr Set kNone = 0;

  Set with(Set set, const std::string& text);

  // Returns the set of the texts that start with `byte`, each with that byte removed.
  Set after(Set set, uint8_t byte) const;
  bool has_empty(Set set) const { return nodes_[set].has_empty; }
  bool has(Set set, std::string_view text) const;

  // The id of a text that is being read one byte at a time. Equal texts have equal ids.
  using Prefix = int32_t;
  static constexpr Prefix kEmptyPrefix = 0;

  Prefix extend(Prefix prefix, uint8_t byte);
  std::string text_of(Prefix prefix) const;

 private:
  struct Edge {
    uint8_t byte;
    Set to;
  };
  struct TrieNode {
    int32_t first_edge = 0;
    int16_t edges = 0;  // the number of edges, which are sorted by byte
    bool has_empty = false;
  };
  struct PrefixNode {
    Prefix parent = 0, first_child = 0, sibling = 0;  // first_child and sibling are 0 if absent
    uint8_t byte = 0;
  };

  Set add(TrieNode node);

  std::vector<TrieNode> nodes_ = {TrieNode()};
  std::vector<Edge> edges_;
  // Memoises with(), so that the same additions give the same Set id.
  std::map<std::pair<Set, std::string>, Set> additions_;
  std::vector<PrefixNode> prefixes_ = {PrefixNode()};
};

}  // namespace telquel::constraint
