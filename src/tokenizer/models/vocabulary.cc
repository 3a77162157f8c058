#include "tokenizer/models/vocabulary.h"

#include <bit>

namespace telquel {

Vocabulary::Vocabulary(size_t capacity) : slots_(std::bit_ceil(2 * capacity), kEmpty) {
  extents_.reserve(capacity);
}

size_t Vocabulary::slot_of(std::string_view spelling) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>{}(spelling)&mask;
  while (slots_[slot] != kEmpty && token(slots_[slot]) != spelling) slot = (slot + 1) & mask;
  return slot;
}

bool Vocabulary::add(std::string_view token, TokenId id) {
  TokenId& slot = slots_[slot_of(token)];
  if (slot != kEmpty || contains(id)) return false;
  if (id >= size()) extents_.resize(id + 1);
  extents_[id] = {static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(token.size())};
  text_ += token;
  slot = id;
  ++count_;
  return true;
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  const TokenId id = slots_[slot_of(token)];
  return id == kEmpty ? std::nullopt : std::optional(id);
}

}  // namespace telquel
