#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "telquel/types.h"

namespace telquel {

// Ids index an array, so this limit keeps a damaged file from causing a huge allocation.
inline constexpr TokenId kLargestTokenId = (1 << 24) - 1;

// Maps ids to token strings and back, using three flat arrays. Ids may have gaps.
class Vocabulary {
 public:
  // Reserves room for `capacity` tokens, which add() must not exceed.
  explicit Vocabulary(size_t capacity = 0);

  // `id` is from 0 to kLargestTokenId. Returns false, and adds nothing, if the id or spelling is taken.
  bool add(std::string_view token, TokenId id);

  std::optional<TokenId> find(std::string_view token) const;
  bool contains(TokenId id) const { return id >= 0 && id < size() && extents_[id].begin != kAbsent; }
  std::string_view token(TokenId id) const {
    return {text_.data() + extents_[id].begin, extents_[id].length};
  }

  TokenId size() const { return static_cast<TokenId>(extents_.size()); }  // the highest id plus one
  TokenId count() const { return count_; }

 private:
  static constexpr uint32_t kAbsent = UINT32_MAX;
  static constexpr TokenId kEmpty = -1;

  struct Extent {
    uint32_t begin = kAbsent, length = 0;
  };

  size_t slot_of(std::string_view spelling) const;

  std::string text_;
  std::vector<Extent> extents_;
  std::vector<TokenId> slots_;  // an open-addressing hash table from token text to id, at most half full
  TokenId count_ = 0;
};

}  // namespace telquel
