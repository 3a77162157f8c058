#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "engine/speculation/drafter.h"
#include "engine/speculation/hit_rate.h"
#include "runtime/runtime.h"

namespace telquel {

// Opens the draft model that the options name, and reads its headers alone. Null if they name none.
std::unique_ptr<Runtime> plan_draft_model(const ModelOptions& target_options);

// A small model that drafts tokens for a larger one. It samples with each request's own settings and random
// numbers, so where the two models agree on the probabilities they also agree on the token.
class DraftModel final : public Drafter {
 public:
  // Throws unless its token ids mean what those of `target` do.
  DraftModel(const ModelOptions& target_options, Runtime& runtime, const Program& target_program,
             const ModelTraits& target, const Sampler& sampler);

  void load() override;
  std::vector<double> forecast(const Request& request, int64_t length) override;
  double token_cost() const override { return token_cost_; }
  void draft(std::span<Request* const> requests, std::span<const int64_t> lengths,
             double step_seconds) override;
  void sit_out(std::span<Request* const> requests) override;
  void forget(const Request& request) override;

 private:
  // A request as this model's own scheduler sees it: the request's tokens, and then the draft.
  struct Shadow : Sequence {
    Request* request = nullptr;
    int64_t agreed = 0;   // leading tokens that are known to be the request's own
    int64_t missing = 0;  // tokens that are still to be drafted
  };
  // How often the drafts for one request have been accepted.
  struct Record {
    HitRate rate{0.75};
    std::vector<TokenId> unscored;  // the last draft
    int64_t position = 0;           // of its first token
  };

  const Program& program() const { return runtime_.program(); }
  std::optional<double> decode_drafts();
  void align(Request& request, int64_t length);
  void extend(Shadow& shadow, std::span<const float> logits);

  Reporter reporter_;
  Runtime& runtime_;
  int64_t shared_vocabulary_;
  Sampler sampler_;
  std::unique_ptr<Scheduler> scheduler_;
  std::unordered_map<const Request*, Shadow> shadows_;
  std::unordered_map<const Request*, Record> records_;
  double expected_token_cost_;  // from the sizes of the two models
  double token_cost_;           // as measured
  Batch batch_;
  bool broken_ = false;
};

}  // namespace telquel
