#pragma once

#include <span>
#include <vector>

#include "telquel/types.h"

namespace telquel::verify {

struct RankedToken {
  TokenId id;
  float logit;
  double logprob;
};

// Returns the `count` tokens with the highest logits, highest first. Ties go to the lowest id.
std::vector<RankedToken> best_tokens(std::span<const float> logits, int64_t count);

// A model's next-token distribution at one position, over the whole vocabulary or only its top-k tokens.
class Distribution {
 public:
  explicit Distribution(std::span<const float> logits);
  explicit Distribution(std::span<const RankedToken> listed);

  bool is_whole() const { return is_whole_; }
  bool is_finite() const;
  std::span<const RankedToken> tokens() const { return tokens_; }  // sorted by id
  const RankedToken* find(TokenId id) const;
  std::vector<RankedToken> best(int64_t count) const;
  double logit_size() const;  // the root mean square of the logits

 private:
  std::vector<RankedToken> tokens_;
  bool is_whole_;
};

// Both measures below are infinite if either distribution holds a NaN or an infinity, or if the two have no
// token in common.

// Computes two root mean squares of the differences in log-probability, in nats, and returns the larger. One
// is unweighted; the other weights each token by the higher of its two probabilities. If both sides are top-k
// lists, a token missing from one is compared with that list's lowest log-probability, and counts only if it
// is above it.
double logprob_error(const Distribution& checked, const Distribution& reference);

// KL(reference || checked), in nats. The tokens that are missing from a top-k list are pooled into one extra
// outcome.
double kl_divergence(const Distribution& checked, const Distribution& reference);

}  // namespace telquel::verify
