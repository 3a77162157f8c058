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

// Best first; ties go to the lowest id.
std::vector<RankedToken> best_tokens(std::span<const float> logits, int64_t count);

// What a model predicts at one position: for the whole vocabulary, or for its best tokens alone.
class Distribution {
 public:
  explicit Distribution(std::span<const float> logits);
  explicit Distribution(std::span<const RankedToken> listed);

  bool is_whole() const { return is_whole_; }
  bool is_finite() const;
  std::span<const RankedToken> tokens() const { return tokens_; }  // by id
  const RankedToken* find(TokenId id) const;
  std::vector<RankedToken> best(int64_t count) const;
  double logit_size() const;  // the root mean square

 private:
  std::vector<RankedToken> tokens_;
  bool is_whole_;
};

// These are infinite if a side is not finite, or no token is listed by both.

// The root mean square of the differences in log-probability, in nats: over all tokens alike, or weighted by
// their probability, whichever is more. A token that one of two lists lacks is at most as likely as its last.
double logprob_error(const Distribution& checked, const Distribution& reference);

// KL(reference || checked), in nats. Tokens that a side does not list count as one more outcome.
double kl_divergence(const Distribution& checked, const Distribution& reference);

}  // namespace telquel::verify
