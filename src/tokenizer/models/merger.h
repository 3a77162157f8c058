#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "telquel/types.h"

namespace telquel {

struct Merge {
  uint32_t rank;  // merges of lower rank are applied first
  TokenId result;
};

// The merge loop of byte-pair encoding, in O(n log n). Reuse one Merger across words, so that its buffers are
// not reallocated.
class Merger {
 public:
  // Repeatedly merges the adjacent pair of lowest rank in ids[first...], taking the leftmost on a tie.
  // `rule(left, right)` gives a pair's std::optional<Merge>. A word has fewer than 2^32 symbols.
  template <class Rule>
  void run(std::vector<TokenId>& ids, size_t first, const Rule& rule) {
    const auto count = static_cast<uint32_t>(ids.size() - first);
    if (count < 2) return;
    symbols_.clear();
    for (uint32_t i = 0; i < count; ++i) symbols_.push_back({ids[first + i], i - 1, i + 1});
    for (uint32_t i = 0; i < count; ++i) propose(i, rule);

    while (!heap_.empty()) {
      std::ranges::pop_heap(heap_, Later{});
      const Candidate best = heap_.back();
      heap_.pop_back();
      if (!join(best)) continue;
      if (best.left > 0) propose(symbols_[best.left].previous, rule);
      propose(best.left, rule);
    }

    ids.resize(first);
    for (uint32_t i = 0; i < count; i = symbols_[i].next) ids.push_back(symbols_[i].id);
  }

 private:
  static constexpr uint32_t kJoined = UINT32_MAX;  // the `next` of a symbol that has been merged into another

  struct Symbol {
    TokenId id;
    uint32_t previous, next;
  };

  struct Candidate {
    Merge merge;
    uint32_t left, end;  // the pair covers [left, end) of the word's original symbols
  };

  struct Later {
    bool operator()(const Candidate& a, const Candidate& b) const {
      return std::pair(a.merge.rank, a.left) > std::pair(b.merge.rank, b.left);
    }
  };

  template <class Rule>
  void propose(uint32_t left, const Rule& rule) {
    const uint32_t right = symbols_[left].next;
    if (right >= symbols_.size()) return;
    const std::optional<Merge> merge = rule(symbols_[left].id, symbols_[right].id);
    if (!merge) return;
    heap_.push_back({*merge, left, symbols_[right].next});
    std::ranges::push_heap(heap_, Later{});
  }

  // Applies a merge, or returns false if the candidate is stale. Symbols only grow, so a pair that still
  // covers the same span is unchanged.
  bool join(const Candidate& pair) {
    Symbol& left = symbols_[pair.left];
    if (left.next >= symbols_.size() || symbols_[left.next].next != pair.end) return false;
    symbols_[left.next].next = kJoined;
    left.id = pair.merge.result;
    left.next = pair.end;
    if (pair.end < symbols_.size()) symbols_[pair.end].previous = pair.left;
    return true;
  }

  std::vector<Symbol> symbols_;
  std::vector<Candidate> heap_;
};

}  // namespace telquel
