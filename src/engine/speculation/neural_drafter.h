#pragma once

#include <unordered_map>

#include "engine/speculation/drafter.h"
#include "engine/speculation/hit_rate.h"

namespace telquel {

// What a draft model and a draft head have in common. Each runs a small network once for every drafted token,
// so it measures what a token costs, and how often each request accepts one.
//
// It samples with the request's own settings and random numbers, so where it agrees with the model on the
// probabilities it also agrees on the token.
class NeuralDrafter : public Drafter {
 public:
  std::vector<double> forecast(const Request& request, int64_t length) final;
  double token_cost() const final { return token_cost_; }
  void sit_out(std::span<Request* const> requests) final;
  void forget(const Request& request) override { records_.erase(&request); }

 protected:
  // `name` begins its messages. `vocabulary` is that which it shares with the model.
  NeuralDrafter(std::string_view name, Reporter reporter, const Program& own, const Program& target,
                const Sampler& sampler, int64_t vocabulary);

  // The longest draft that it can make for the request now.
  virtual int64_t room(const Request& request) const = 0;

  // Samples the token that follows `tokens`. If the logits are not finite there is none, and drafting ends
  // for good.
  std::optional<TokenId> sample(std::span<const float> logits, std::span<const TokenId> tokens,
                                const Request& request);
  // Notes the request's finished draft, to compare with the tokens that really follow.
  void record_draft(const Request& request);
  // One token for every request took `seconds`, and a plain decode step of the model takes `step_seconds`.
  void record_cost(double seconds, double step_seconds);

  bool is_broken() const { return is_broken_; }
  const Reporter& reporter() const { return reporter_; }
  int64_t vocabulary() const { return vocabulary_; }

 private:
  struct Record {
    HitRate rate{0.75};
    std::vector<TokenId> unscored;  // the last draft
    int64_t position = 0;           // of its first token
  };

  Reporter reporter_;
  int64_t vocabulary_;
  Sampler sampler_;
  std::unordered_map<const Request*, Record> records_;
  double expected_token_cost_;  // from the sizes of the two programs
  double token_cost_;           // as measured
  bool is_broken_ = false;
};

// A reporter whose messages begin with `name`.
Reporter labelled(Reporter reporter, std::string_view name);

}  // namespace telquel
