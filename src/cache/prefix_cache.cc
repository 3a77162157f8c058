#include "cache/prefix_cache.h"

#include <algorithm>
#include <numeric>

namespace telquel {
namespace {

std::vector<TokenId> block_at(std::span<const TokenId> tokens, int64_t start) {
  return {tokens.begin() + start, tokens.begin() + std::min(start + kPageRows, std::ssize(tokens))};
}

}  // namespace

PrefixCache::PrefixCache(PageStore& pages) : pages_(pages), pools_by_window_(pages.pools()) {
  std::iota(pools_by_window_.begin(), pools_by_window_.end(), 0);
  std::ranges::sort(pools_by_window_, {}, [&](int32_t pool) { return pages.info(pool).window; });
}

int64_t PrefixCache::resume(std::span<const TokenId> tokens, SequenceState& state,
                            const CacheOrigin& origin) {
  const bool is_scoped = !origin.scope.empty();
  Path path;
  Key key{0, block_at(tokens, 0)};
  if (is_scoped) {
    const auto root = nodes_.find(scope_key(origin.scope));
    key.parent = root != nodes_.end() ? root->second.id : INT64_MAX;  // INT64_MAX matches no node
  }
  while (std::ssize(key.tokens) == kPageRows) {
    const auto found = nodes_.find(key);
    if (found == nodes_.end()) break;
    path.push_back(&found->second);
    key = {found->second.id, block_at(tokens, std::ssize(path) * kPageRows)};
  }
  const int64_t whole = std::ssize(path) * kPageRows;
  int64_t seen = whole;
  int64_t length = usable_length(path, whole);
  protect_snapshots(path, origin);

  const Node* last = nullptr;
  path.push_back(last);
  const auto try_block = [&](const std::pair<const Key, Node>& entry, int64_t furthest = INT64_MAX) {
    if (entry.first.parent != key.parent) return;
    const int64_t end = std::min(
        furthest, whole + (std::ranges::mismatch(key.tokens, entry.first.tokens).in1 - key.tokens.begin()));
    seen = std::max(seen, end);
    path.back() = &entry.second;
    if (end <= length || first_gap(path, end)) return;
    length = end;
    last = &entry.second;
  };
  if (is_scoped) {
    // Try every child. If only the neighbours in sorted order were tried, the result would reveal where
    // another client's block sorts.
    const std::vector<TokenId> next = block_at(origin.whole_text, whole);
    for (auto entry = nodes_.lower_bound({key.parent, {}});
         entry != nodes_.end() && entry->first.parent == key.parent; ++entry) {
      const int64_t known = whole + (std::ranges::mismatch(next, entry->first.tokens).in1 - next.begin());
      const int64_t prompt = entry->second.shortest_prompt;
      const bool knows_reply = known == whole + std::ssize(entry->first.tokens);
      if (known >= prompt) try_block(*entry, knows_reply ? known : prompt);
    }
  } else {
    // The children with the longest common prefix with the next block are its neighbours in sorted order.
    const auto after = nodes_.lower_bound(key);
    if (after != nodes_.end()) try_block(*after);
    if (after != nodes_.begin()) try_block(*std::prev(after));
  }
  path.back() = last;

  state.length = length;
  state.tables.resize(pages_.pools());
  for (int32_t pool = 0; pool < pages_.pools(); ++pool) {
    const auto [first, end] = pages_.pages_read(pool, length);
    if (pages_.info(pool).is_recurrent) {
      if (first < end) state.states = {{length, pages_.acquire(pool, path[first]->pages[pool])}};
      continue;
    }
    state.tables[pool].assign(end, kNoPage);
    for (int64_t page = first; page < end; ++page)
      state.tables[pool][page] = pages_.acquire(pool, path[block_for(pool, page, length)]->pages[pool]);
  }
  return seen;
}

// Returns the index of the last block, within a text's first `length` tokens, that has rows in `page`.
int64_t PrefixCache::block_for(int32_t pool, int64_t page, int64_t length) const {
  return (std::min((page + 1) * pages_.page_tokens(pool), length) - 1) / kPageRows;
}

// Returns a block whose page is needed to resume at `length` but has been evicted, if there is one. Pools
// with short windows are checked first, since they are the likeliest to have a gap and the quickest to check.
std::optional<int64_t> PrefixCache::first_gap(const Path& path, int64_t length) const {
  for (const int32_t pool : pools_by_window_) {
    if (pages_.info(pool).is_recurrent && length % kPageRows != 0) return length / kPageRows;
    const auto [first, end] = pages_.pages_read(pool, length);
    for (int64_t page = first; page < end; ++page) {
      const int64_t block = block_for(pool, page, length);
      if (!pages_.holds(pool, path[block]->pages[pool])) return block;
    }
  }
  return std::nullopt;
}

int64_t PrefixCache::usable_length(const Path& path, int64_t length) const {
  while (const std::optional<int64_t> block = first_gap(path, length)) length = *block * kPageRows;
  return length;
}

void PrefixCache::keep_all(std::span<const TokenId> tokens, const SequenceState& state,
                           const CacheOrigin& origin) {
  keep(tokens, state, origin, [](int32_t, int64_t) { return true; });
}

void PrefixCache::keep_resume_points(std::span<const TokenId> tokens, const SequenceState& state,
                                     std::span<const int64_t> resume_points, const CacheOrigin& origin) {
  keep(tokens, state, origin, [&](int32_t pool, int64_t page) {
    return std::ranges::any_of(resume_points, [&](int64_t point) {
      const auto [first, end] = pages_.pages_read(pool, point);
      return page >= first && page < end;
    });
  });
}

PrefixCache::Node& PrefixCache::add_node(Key key) {
  const auto [entry, is_new] = nodes_.try_emplace(std::move(key));
  if (is_new) entry->second = {++last_id_, std::vector<KeptPage>(pages_.pools())};
  return entry->second;
}

// The same tokens always give bit-identical rows, so a node's pages may come from different sequences.
void PrefixCache::keep(std::span<const TokenId> tokens, const SequenceState& state, const CacheOrigin& origin,
                       const std::function<bool(int32_t pool, int64_t page)>& is_wanted) {
  int64_t parent = origin.scope.empty() ? 0 : add_node(scope_key(origin.scope)).id;
  Path path;
  for (int64_t start = 0; start < std::ssize(tokens); start += kPageRows) {
    Node& node = add_node({parent, block_at(tokens, start)});
    path.push_back(&node);
    node.shortest_prompt = std::min(node.shortest_prompt, origin.prompt_length);
    const int64_t end = std::min(start + kPageRows, std::ssize(tokens));
    for (int32_t pool = 0; pool < pages_.pools(); ++pool) {
      const PageId page = pages_.page_ending(state, pool, end);
      if (page != kNoPage && is_wanted(pool, start / pages_.page_tokens(pool)))
        pages_.keep(pool, page, end, node.pages[pool]);
      const auto is_here = [&](int64_t point) { return point - point % kPageRows == end; };
      if (pages_.info(pool).is_recurrent && std::ranges::any_of(origin.lasting_points, is_here))
        pages_.refresh(pool, node.pages[pool]);
    }
    parent = node.id;
  }
  protect_snapshots(path, origin);
  constexpr int64_t kFewNodes = 256;
  if (nodes() > 2 * nodes_after_sweep_ + kFewNodes) sweep();
}

// Protects two snapshots of recurrent state for each recent conversation: at the start of its current turn,
// and at the end of its latest prompt. Every request leaves several snapshots, and a draft borrows a state
// for each of its tokens. So with LRU eviction alone, a busy conversation would soon evict all the snapshots
// of a waiting one, such as an agent that waits for a subagent. `path` has the text's blocks that are known
// so far.
void PrefixCache::protect_snapshots(const Path& path, const CacheOrigin& origin) {
  constexpr int64_t kShortestProtected = 512;  // tokens; fewer are quick to compute again
  constexpr int64_t kOfTwoConversations = 4;
  if (!pages_.is_recurrent() || origin.prompt_length <= kShortestProtected) return;
  const int32_t pool =
      *std::ranges::find_if(pools_by_window_, [&](int32_t i) { return pages_.info(i).is_recurrent; });
  // Returns the node of the last whole block before `point`, or null if that block is not computed yet.
  const auto node_at = [&](int64_t point) {
    const int64_t blocks = point / kPageRows;
    return blocks > 0 && blocks <= std::ssize(path) ? path[blocks - 1] : nullptr;
  };
  const auto is_on_path = [&](int64_t id) { return std::ranges::count(path, id, &Node::id) > 0; };
  const auto is_lasting = [&](int64_t id) {
    return std::ranges::any_of(origin.lasting_points, [&](int64_t point) {
      return node_at(point) != nullptr && node_at(point)->id == id;
    });
  };
  // Unprotect the snapshots that are evicted, or that this text supersedes: those of the prompts that it
  // extends, and those of its conversation's earlier turns.
  std::erase_if(protected_, [&](const ProtectedSnapshot& old) {
    return !pages_.holds(pool, old.claim) || is_on_path(old.node) ||
           (is_on_path(old.turn) && !is_lasting(old.turn));
  });

  const int64_t turn = origin.lasting_points.empty() ? 0 : origin.lasting_points.back();
  std::vector<int64_t> blocks_done;
  // Protects the snapshot at `point`, ranked below the `better_ones` most valuable entries. A snapshot that
  // has not been taken yet gets an empty entry, to reserve room for it.
  const auto add = [&](int64_t point, int64_t better_ones) {
    if (point < kShortestProtected || std::ranges::count(blocks_done, point / kPageRows) > 0) return;
    blocks_done.push_back(point / kPageRows);
    ProtectedSnapshot snapshot{.turn = node_at(turn) != nullptr ? node_at(turn)->id : -1};
    if (const Node* node = node_at(point)) {
      if (!pages_.holds(pool, node->pages[pool]) && point < origin.prompt_length - 1) return;
      snapshot.claim = node->pages[pool];
      snapshot.node = node->id;
    }
    protected_.insert(protected_.end() - std::min(better_ones, std::ssize(protected_)), snapshot);
  };
  add(turn, 0);
  add(origin.prompt_length - 1, 0);
  for (const int64_t point : origin.lasting_points) add(point, kOfTwoConversations);

  protected_.erase(protected_.begin(),
                   protected_.end() - std::min(pages_.most_protected_snapshots(), std::ssize(protected_)));
  std::vector<KeptPage> claims;
  for (const ProtectedSnapshot& snapshot : protected_) {
    if (pages_.holds(pool, snapshot.claim)) claims.push_back(snapshot.claim);
  }
  pages_.protect_snapshots(std::move(claims));
}

// Drops the nodes that have neither pages nor children. Iterating backwards visits children before their
// parents, including the scopes' root nodes, which sort first.
void PrefixCache::sweep() {
  const auto is_needed = [&](const Node& node) {
    for (int32_t pool = 0; pool < pages_.pools(); ++pool) {
      if (pages_.holds(pool, node.pages[pool])) return true;
    }
    const auto child = nodes_.lower_bound({node.id, {}});
    return child != nodes_.end() && child->first.parent == node.id;
  };
  for (auto entry = nodes_.end(); entry != nodes_.begin();) {
    if (!is_needed((--entry)->second)) entry = nodes_.erase(entry);
  }
  nodes_after_sweep_ = nodes();
}

}  // namespace telquel
