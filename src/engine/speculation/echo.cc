#include "engine/speculation/echo.h"

#include <algorithm>
#include <bit>

namespace telquel {
namespace {

constexpr int64_t kLongestCompared = 32;
constexpr int64_t kLongCopy = 4;

size_t rate_index(int64_t matched) {
  return std::bit_width<uint64_t>(std::min(matched, kLongestCompared) - 1);
}

}  // namespace

void Echo::follow(std::span<const TokenId> text) {
  if (followed_ == 0) {
    search(text);
    followed_ = std::ssize(text);
  }
  for (; followed_ < std::ssize(text); ++followed_) {
    const bool hit = matched_ > 0 && text[source_] == text[followed_];
    if (matched_ > 0) rates_[rate_index(matched_)].record(hit);
    if (hit) {
      ++source_;
      ++matched_;
      continue;
    }
    if (matched_ >= kLongCopy) anchor_ = source_;
    search(text.first(followed_ + 1));
  }
}

// A plain scan, which costs far less than attending to the same tokens. Of equal matches it takes the first
// past the anchor, because a copy usually resumes just after an edit, and failing that the latest.
void Echo::search(std::span<const TokenId> text) {
  const int64_t size = std::ssize(text);
  matched_ = 0;
  for (int64_t end = size - 1; end > 0; --end) {
    const int64_t most = std::min(end, kLongestCompared);
    int64_t length = 0;
    while (length < most && text[end - 1 - length] == text[size - 1 - length]) ++length;
    if (length > matched_ || (length == matched_ && anchor_ > 0 && end > anchor_)) {
      matched_ = length;
      source_ = end;
    }
  }
}

Draft Echo::guess(std::span<const TokenId> text, int64_t length) const {
  Draft draft;
  double chance = 1;
  for (int64_t i = 0; matched_ > 0 && i < length; ++i) {
    const int64_t past_end = source_ + i - std::ssize(text);  // a copy may run on into itself
    draft.tokens.push_back(past_end < 0 ? text[source_ + i] : draft.tokens[past_end]);
    chance *= rates_[rate_index(matched_ + i)].chance();
    draft.chances.push_back(chance);
  }
  return draft;
}

}  // namespace telquel
