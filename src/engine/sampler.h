#pragma once

#include <span>
#include <vector>

#include "checkpoint/config.h"
#include "engine/constraint.h"
#include "telquel/options.h"

namespace telquel {

struct Sampling {
  double repetition_penalty = 1;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  uint64_t seed = 0;
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::vector<std::pair<TokenId, double>> logit_bias;
  int64_t reply_start = 0;  // in the history; those two penalties count from there
};

// The options, completed by a generation_config.json. Throws on a value out of range.
Sampling resolve_sampling(const SamplingOptions& options, const Config& defaults);

// A draw depends on the seed and the position alone, and ties go to the lowest id, so a reply is the same
// however it was scheduled.
class Sampler {
 public:
  // Tokens in `banned` are never picked.
  explicit Sampler(std::vector<TokenId> banned) : banned_(std::move(banned)) {}

  // For logits that end at `vocabulary`.
  Sampler within(int64_t vocabulary) const;

  // The token that follows `history`, of those that the constraint allows.
  TokenId pick(std::span<const float> logits, std::span<const TokenId> history, const Sampling& sampling,
               Constraint* constraint = nullptr);

 private:
  struct Candidate {
    float score;  // a weight
    TokenId id;
  };

  void adjust(std::span<const float> logits, std::span<const TokenId> history, const Sampling& sampling);
  void filter(const Sampling& sampling, double total);
  void gather(float floor, int64_t top_k);
  void keep_nucleus(double weight);
  double weight_gathered() const;

  std::vector<TokenId> banned_;
  std::vector<float> scores_;  // logits, and then weights
  std::vector<Candidate> candidates_;
};

}  // namespace telquel
