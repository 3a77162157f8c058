#include "engine/speculation/prompt_lookup.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace telquel {
namespace {

constexpr int64_t kLongestCompared = 32;
constexpr int64_t kLongCopy = 4;
constexpr int kHashBits = 15;
constexpr int kCandidatesPerIndex = 32;
constexpr int64_t kCandidatesPastAnchor = 256;

size_t rate_index(int64_t matched) {
  return std::bit_width<uint64_t>(std::min(matched, kLongestCompared) - 1);
}

}  // namespace

void PromptLookup::follow(std::span<const TokenId> text) {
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

void PromptLookup::RunIndex::extend(std::span<const TokenId> text) {
  latest.resize(size_t{1} << kHashBits);
  previous.resize(std::max(std::ssize(previous), length));
  for (int64_t end = std::ssize(previous); end <= std::ssize(text); ++end) {
    uint64_t hash = 0;
    for (const TokenId id : text.subspan(end - length, length)) hash = (hash + id + 1) * 0x9E3779B97F4A7C15;
    previous.push_back(std::exchange(latest[hash >> (64 - kHashBits)], static_cast<int32_t>(end)));
  }
}

// Finds the longest earlier match for the end of `text`. The number of candidates is bounded, so a token's
// cost does not grow with the text. Ties go to the first match after anchor_, because copying usually resumes
// just after an edit, and otherwise to the latest match.
void PromptLookup::search(std::span<const TokenId> text) {
  const int64_t size = std::ssize(text);
  const auto rank = [&](int64_t end) { return anchor_ > 0 && end > anchor_ ? 2 * size - end : end; };
  matched_ = 0;
  const auto consider = [&](int64_t end) {
    const int64_t most = std::min(end, kLongestCompared);
    int64_t length = 0;
    while (length < most && text[end - 1 - length] == text[size - 1 - length]) ++length;
    if (length < matched_ || (length == matched_ && rank(end) <= rank(source_))) return;
    matched_ = length;
    source_ = end;
  };
  for (RunIndex& index : indexes_) {
    index.extend(text);
    int64_t end = size;
    for (int i = 0; i < kCandidatesPerIndex && size >= index.length && (end = index.previous[end]) > 0; ++i)
      consider(end);
  }
  for (int64_t end = anchor_ + 1; anchor_ > 0 && end < std::min(size, anchor_ + kCandidatesPastAnchor); ++end)
    consider(end);
}

Draft PromptLookup::guess(std::span<const TokenId> text, int64_t length) const {
  Draft draft;
  double chance = 1;
  for (int64_t i = 0; matched_ > 0 && i < length; ++i) {
    const int64_t past_end = source_ + i - std::ssize(text);  // a match may overlap its own output
    draft.tokens.push_back(past_end < 0 ? text[source_ + i] : draft.tokens[past_end]);
    chance *= rates_[rate_index(matched_ + i)].chance();
    draft.chances.push_back(chance);
  }
  return draft;
}

}  // namespace telquel
