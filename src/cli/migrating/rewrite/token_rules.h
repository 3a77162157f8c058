#pragma once

#include <span>
#include <vector>

#include "grammar/constraint.h"

namespace telquel::cli {

// Replaces an infinite logit by 1e4 or -1e4. A NaN is an error, as in every other command.
void repair_logits(std::span<float> logits, int64_t position);

// The sampling rules of `rewrite` (docs/guides/rewrite.md), which treat ties and bounds differently from the
// engine's sampler. They apply the penalty, the temperature and the filters themselves, so the engine must
// sample at a temperature of 1 with no filter.
class TokenRules final : public Constraint {
 public:
  struct Settings {
    double temperature;
    int64_t top_k;
    double top_p;
    double repetition_penalty;
    std::vector<TokenId> masked;
    std::vector<TokenId> ends;  // the EOS tokens; the first is chosen if every other token is masked
  };

  TokenRules(Settings settings, std::span<const TokenId> prompt);

  // Stores the logits that the next mask() call will use, after any repair_logits().
  void see(std::span<const float> logits) { scores_.assign(logits.begin(), logits.end()); }
  const std::vector<TokenId>& history() const { return history_; }

  void mask(std::span<float> scores) override;
  void accept(TokenId id) override;
  bool complete() const override { return ended_; }

 private:
  void penalise();
  std::vector<TokenId> candidates() const;
  double scaled(TokenId id, TokenId best) const;

  Settings settings_;
  std::vector<TokenId> history_;
  std::vector<float> scores_;
  bool ended_ = false;
};

}  // namespace telquel::cli
