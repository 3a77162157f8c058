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
  std::span<const RankedToken> tokens() const { return tokens_; }  // sorted by id
  const RankedToken* find(TokenId id) const;
  std::vector<RankedToken> best(int64_t count) const;
  double logit_size() const;  // the root mean square of the logits

 private:
  std::vector<RankedToken> tokens_;
  bool is_whole_;
};

// Both measures below are infinite if a side is not finite, or if no token is listed by both.

// The root mean square of the differences in log-probability, in nats: unweighted, or weighted by
// probability, whichever is larger. If both sides list only their best tokens, a token that one list lacks is
// taken to be at most as likely as that list's last.
double logprob_error(const Distribution& checked, const Distribution& reference);

// KL(reference || checked), in nats. Tokens that a side does not list count as one more outcome.
double kl_divergence(const Distribution& checked, const Distribution& reference);

}  // namespace telquel::verify
