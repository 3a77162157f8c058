#pragma once

#include <unordered_map>

#include "engine/speculation/drafter.h"
#include "engine/speculation/hit_rate.h"

namespace telquel {

// The base class of the draft model and the draft head. Both run a small network once per drafted token, so
// this class measures the time per token and each request's acceptance rate.
//
// Drafts are sampled with the request's own settings and random numbers, so a drafter that predicts the
// model's probabilities also picks the model's token.
class NeuralDrafter : public Drafter {
 public:
  std::vector<double> forecast(const Request& request, int64_t length) final;
  double token_cost() const final { return token_cost_; }
  void sit_out(std::span<Request* const> requests) final;
  void forget(const Request& request) override { records_.erase(&request); }

 protected:
  // `name` prefixes the drafter's log messages. `vocabulary` is the number of ids that the drafter shares
  // with the target model.
  NeuralDrafter(std::string_view name, Reporter reporter, const Program& own, const Program& target,
                const Sampler& sampler, int64_t vocabulary);

  // Returns the longest draft that this drafter can make for the request now.
  virtual int64_t room(const Request& request) const = 0;

  // Samples the token that follows `tokens`. If the logits are not finite, returns nothing and disables this
  // drafter permanently.
  std::optional<TokenId> sample(std::span<const float> logits, std::span<const TokenId> tokens,
                                const Request& request);
  // Notes the request's finished draft, to compare with the tokens that really follow.
  void record_draft(const Request& request);
  // Updates token_cost(): drafting one token for every request took `seconds`, and a plain decode step of the
  // target model takes `step_seconds`.
  void record_cost(double seconds, double step_seconds);

  bool is_broken() const { return is_broken_; }
  const Reporter& reporter() const { return reporter_; }
  int64_t vocabulary() const { return vocabulary_; }

 private:
  struct Record {
    HitRate rate{0.75};
    std::vector<TokenId> unscored;  // the last draft, until it is compared with the real tokens
    int64_t position = 0;           // of that draft's first token
  };

  Reporter reporter_;
  int64_t vocabulary_;
  Sampler sampler_;
  std::unordered_map<const Request*, Record> records_;
  double expected_token_cost_;  // the ratio of the weight bytes that drafter and target read per token
  double token_cost_;           // a moving average of the measurements
  bool is_broken_ = false;
};

// Returns a reporter that prefixes each log message with `name`.
Reporter labelled(Reporter reporter, std::string_view name);

}  // namespace telquel
