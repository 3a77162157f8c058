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
  std::vector<double> chances;  // that a token, and all before it, are right
};

// Prompt lookup, also called n-gram speculation: guesses that a text continues as it did after the longest
// earlier occurrence of its last tokens.
//
// Each new token is compared with the guess that would have been made for it, whether or not a draft was
// verified. So the acceptance rates stay up to date at no cost to the model.
class PromptLookup {
 public:
  // `text` begins with that of the last call.
  void follow(std::span<const TokenId> text);

  // Continues the text that was last followed. Empty if its last token is new.
  Draft guess(std::span<const TokenId> text, int64_t length) const;

 private:
  // Finds where a run of `length` tokens has ended before, latest first. These are hash chains, as in zlib.
  struct RunIndex {
    int64_t length;
    std::vector<int32_t> latest;    // by a hash of the run: where one last ended, or 0
    std::vector<int32_t> previous;  // by where a run ends: where the one before it with that hash did, or 0

    void extend(std::span<const TokenId> text);
  };

  void search(std::span<const TokenId> text);

  int64_t followed_ = 0;  // tokens
  int64_t source_ = 0;    // where the next token is copied from
  int64_t matched_ = 0;   // tokens before source_ that equal the text's last ones
  int64_t anchor_ = 0;    // where the last long copy broke off
  std::array<RunIndex, 3> indexes_{{{12}, {3}, {1}}};
  // By the length of the match: 1, 2, 3 to 4, 5 to 8, 9 to 16, and more.
  std::array<HitRate, 6> rates_{HitRate(0.2),  HitRate(0.35), HitRate(0.5),
                                HitRate(0.65), HitRate(0.8),  HitRate(0.92)};
};

}  // namespace telquel
