#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "tokenizer/models/merger.h"

namespace telquel {

// The BPE merges, in a hash table keyed by the pair of tokens. A merge's rank is its position in the list.
class MergeTable {
 public:
  // Reserves room for `capacity` merges, which add() must not exceed.
  explicit MergeTable(size_t capacity = 0) : slots_(std::bit_ceil(2 * capacity), kEmpty) {
    rules_.reserve(capacity);
  }

  // A pair that is listed twice keeps its later rank, as in the `tokenizers` package.
  void add(TokenId left, TokenId right, TokenId result) {
    slots_[slot_of(left, right)] = static_cast<uint32_t>(rules_.size());
    rules_.push_back({left, right, result});
  }

  std::optional<Merge> operator()(TokenId left, TokenId right) const {
    const uint32_t rank = slots_[slot_of(left, right)];
    if (rank == kEmpty) return std::nullopt;
    return Merge{rank, rules_[rank].result};
  }

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  struct Rule {
    TokenId left, right, result;
  };

  size_t slot_of(TokenId left, TokenId right) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    const uint64_t hash = ((static_cast<uint64_t>(left) * kGoldenRatio) + right) * kGoldenRatio;
    const size_t mask = slots_.size() - 1;
    for (size_t slot = (hash >> 32) & mask;; slot = (slot + 1) & mask) {
      const uint32_t rank = slots_[slot];
      if (rank == kEmpty || (rules_[rank].left == left && rules_[rank].right == right)) return slot;
    }
  }

  std::vector<Rule> rules_;
  std::vector<uint32_t> slots_;  // an open-addressing hash table of indices into rules_, at most half full
};

}  // namespace telquel
