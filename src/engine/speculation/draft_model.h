#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "engine/request.h"
#include "runtime/runtime.h"

namespace telquel {

// The draft model that the options name, of which only the headers are read yet; or null.
std::unique_ptr<Runtime> plan_draft_model(const ModelOptions& target_options);

// A small model that guesses how the requests of a larger one go on. It samples as they do, with the same
// draws, so where the two models agree on the probabilities they also agree on the token.
class DraftModel {
 public:
  // Throws unless its ids mean what those of `target` do.
  DraftModel(const ModelOptions& target_options, Runtime& runtime, const ModelTraits& target,
             const Sampler& sampler);
  void load();

  const Program& program() const { return runtime_.program(); }

  // The longest draft that its own context allows.
  int64_t room(const Request& request) const;

  // Sets each request's draft, which may fall short of its length. Returns the seconds that one more token
  // for all of them took, unless every step also had to catch up with a request.
  std::optional<double> draft(std::span<Request* const> requests, std::span<const int64_t> lengths);

  void forget(const Request& request);

 private:
  // This model's copy of a request, and then of its draft.
  struct Shadow : Sequence {
    Request* request = nullptr;
    int64_t agreed = 0;   // tokens known to be the request's own
    int64_t missing = 0;  // from the draft
  };

  void align(Request& request, int64_t length);
  void extend(Shadow& shadow, std::span<const float> logits);

  Reporter reporter_;
  Runtime& runtime_;
  int64_t shared_vocabulary_;
  Sampler sampler_;
  std::unique_ptr<Scheduler> scheduler_;
  std::unordered_map<const Request*, Shadow> shadows_;
  Batch batch_;
  bool broken_ = false;
};

}  // namespace telquel
