#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/speculation/hit_rate.h"
#include "telquel/types.h"

namespace telquel {

struct Draft {
  std::vector<TokenId> tokens;
  std::vector<double> chances;  // for each token, the probability that it and all before it are right
};

// Prompt lookup, also called n-gram speculation: guesses that a text continues as it did after the longest
// earlier occurrence of its last tokens.
//
// Each new token is compared with the guess that would have been made for it, whether or not a draft was
// verified. So the acceptance rates stay up to date at no cost to the model.
class PromptLookup {
 public:
  // Indexes the new tokens of `text`, which must extend the text of the previous call.
  void follow(std::span<const TokenId> text);

  // Guesses `length` tokens to continue the text last passed to follow(). The draft is empty if the text's
  // last token has not occurred before.
  Draft guess(std::span<const TokenId> text, int64_t length) const;

 private:
  // Indexes the text's n-grams of `length` tokens by where they end, latest first, in hash chains as in zlib.
  struct RunIndex {
    int64_t length;
    std::vector<int32_t> latest;    // [hash]: the end of the latest n-gram with that hash, or 0
    std::vector<int32_t> previous;  // [end]: the end of the previous n-gram with the same hash, or 0

    void extend(std::span<const TokenId> text);
  };

  void search(std::span<const TokenId> text);

  int64_t followed_ = 0;  // how many tokens follow() has seen
  int64_t source_ = 0;    // the position from which the next guess is copied
  int64_t matched_ = 0;   // how many tokens before source_ match the end of the text
  int64_t anchor_ = 0;    // the value of source_ when the last long match failed
  std::array<RunIndex, 3> indexes_{{{12}, {3}, {1}}};
  // Acceptance rates by the length of the match: 1, 2, 3 to 4, 5 to 8, 9 to 16, and more.
  std::array<HitRate, 6> rates_{HitRate(0.2),  HitRate(0.35), HitRate(0.5),
                                HitRate(0.65), HitRate(0.8),  HitRate(0.92)};
};

}  // namespace telquel
