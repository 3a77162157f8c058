#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "state/page_store.h"

namespace telquel {

// Finds the pages that earlier sequences computed for the same tokens: a tree with a node for each block of
// kPageRows tokens. It owns no page. The store evicts them as it needs to, and nodes that are left with none
// are swept away later.
class PrefixCache {
 public:
  explicit PrefixCache(PageStore& pages);

  // Gives the empty `state` the longest start of `tokens` at which every log still holds its reach. Returns
  // the length of the longest start that has been seen at all.
  int64_t resume(std::span<const TokenId> tokens, SequenceState& state);

  // Keeps every page that `state` has for `tokens`, which are a start of its own.
  void keep_all(std::span<const TokenId> tokens, const SequenceState& state);
  // Keeps only those that resuming at one of the `marks` would read.
  void keep_marked(std::span<const TokenId> tokens, const SequenceState& state,
                   std::span<const int64_t> marks);

  int64_t nodes() const { return std::ssize(nodes_); }

 private:
  // In this order a node's children are neighbours, and come after it.
  struct Key {
    int64_t parent;               // 0 at the start of a text
    std::vector<TokenId> tokens;  // a whole block, or the last tokens of a text
    auto operator<=>(const Key&) const = default;
  };
  struct Node {
    int64_t id = 0;
    // By pool: a page that is right up to this block's last token. A page of summaries serves many nodes.
    std::vector<KeptPage> pages;
  };
  using Path = std::vector<const Node*>;

  void keep(std::span<const TokenId> tokens, const SequenceState& state,
            const std::function<bool(int32_t pool, int64_t page)>& is_wanted);
  int64_t block_for(int32_t pool, int64_t page, int64_t length) const;
  std::optional<int64_t> first_gap(const Path& path, int64_t length) const;
  int64_t usable_length(const Path& path, int64_t length) const;
  void sweep();

  PageStore& pages_;
  std::vector<int32_t> pools_by_reach_;  // shortest first
  std::map<Key, Node> nodes_;
  int64_t last_id_ = 0;
  int64_t nodes_after_sweep_ = 0;
};

}  // namespace telquel
