#pragma once

#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cache/page_store.h"

namespace telquel {

// Where a text comes from, when the cache serves clients that must not read each other's texts.
//
// Texts share pages only within a scope, which is like vLLM's cache salt. Even within one, a client could
// guess another's text token by token, by watching the reported number of cached tokens grow. So a text with
// a scope resumes only at the end of a page, or at the end of a cached prompt or reply that it contains in
// full, as the next turn of a conversation does.
struct CacheOrigin {
  std::string_view scope;  // empty if there is only one client
  int64_t prompt_length = 0;
  // Includes the last tokens, which have to be computed again because their logits are wanted.
  std::span<const TokenId> whole_text;
  // Positions at which a later prompt, perhaps many requests from now, will probably diverge from this text.
  // The snapshots of recurrent state at these positions are marked as recently used whenever the text is
  // cached. The last position is specific to this conversation, such as the start of its current turn. The
  // others may be shared with other conversations.
  std::span<const int64_t> lasting_points;
};

// Prefix caching: finds the pages of KV cache that earlier sequences computed for the same leading tokens. It
// is a tree with a node for each block of kPageRows tokens.
//
// It owns no page. The PageStore evicts pages as it needs to, and nodes that are left with none are swept
// away later.
class PrefixCache {
 public:
  explicit PrefixCache(PageStore& pages);

  // Gives the empty `state` the cached pages of the longest prefix of `tokens` that can be resumed, meaning
  // that every cache still has the rows within its window. Returns the length of the longest prefix that has
  // been seen before, even if its pages have been evicted.
  int64_t resume(std::span<const TokenId> tokens, SequenceState& state, const CacheOrigin& origin = {});

  // Caches every page that `state` has for `tokens`, which must be a prefix of the sequence.
  void keep_all(std::span<const TokenId> tokens, const SequenceState& state, const CacheOrigin& origin = {});
  // Like keep_all(), but caches only the pages that are needed to resume at one of the `resume_points`.
  void keep_resume_points(std::span<const TokenId> tokens, const SequenceState& state,
                          std::span<const int64_t> resume_points, const CacheOrigin& origin = {});

  int64_t nodes() const { return std::ssize(nodes_); }

 private:
  // Keys sort by parent first, so a node's children are adjacent, and come after the node itself.
  struct Key {
    int64_t parent;  // the parent's id; for a text's first block, 0 or the id of its scope's node
    std::vector<TokenId> tokens;  // a whole block, or the last tokens of a text
    auto operator<=>(const Key&) const = default;
  };
  struct Node {
    int64_t id = 0;
    // For each pool, a page whose rows are valid up to this block's last token. If a row summarises several
    // tokens, one page serves many nodes.
    std::vector<KeptPage> pages;
    int64_t shortest_prompt = INT64_MAX;  // the shortest prompt_length among the texts with this block
  };
  using Path = std::vector<const Node*>;
  struct ProtectedSnapshot {
    KeptPage claim;
    int64_t node = -1;  // the id of the node that refers to the snapshot
    int64_t turn = -1;  // the id of the node at the last of CacheOrigin::lasting_points
  };

  static Key scope_key(std::string_view scope) { return {-1, {scope.begin(), scope.end()}}; }
  Node& add_node(Key key);
  void keep(std::span<const TokenId> tokens, const SequenceState& state, const CacheOrigin& origin,
            const std::function<bool(int32_t pool, int64_t page)>& is_wanted);
  int64_t block_for(int32_t pool, int64_t page, int64_t length) const;
  std::optional<int64_t> first_gap(const Path& path, int64_t length) const;
  int64_t usable_length(const Path& path, int64_t length) const;
  void protect_snapshots(const Path& path, const CacheOrigin& origin);
  void sweep();

  PageStore& pages_;
  std::vector<int32_t> pools_by_window_;  // pool indices, shortest window first
  std::map<Key, Node> nodes_;
  std::vector<ProtectedSnapshot> protected_;  // least valuable first
  int64_t last_id_ = 0;
  int64_t nodes_after_sweep_ = 0;
};

}  // namespace telquel
