#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/request.h"

namespace telquel {

// A source of drafts for speculative decoding: guesses at a request's next tokens, which the model then
// verifies in one step. Before each step the Speculator asks every drafter for a forecast, and lets the most
// promising one draft. A wrong draft costs time, and never changes a reply.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Loads the drafter's weights, if it has any.
  virtual void load() {}

  // Returns, for each of up to `length` tokens that could be drafted, the probability that this token and all
  // before it are accepted. The call must be cheap. It is also where a drafter learns from the request's
  // newest tokens.
  virtual std::vector<double> forecast(const Request& request, int64_t length) = 0;
  // The time that drafting one more token for every request takes, in decode steps of the model.
  virtual double token_cost() const { return 0; }

  // Fills requests[i]->draft with at most lengths[i] tokens, which is no more than the last forecast()
  // covered. `step_seconds` is the time of a decode step without drafts, or 0 if that is not known yet.
  virtual void draft(std::span<Request* const> requests, std::span<const int64_t> lengths,
                     double step_seconds) = 0;
  // Called instead of draft() when this drafter is not chosen for the step.
  virtual void sit_out(std::span<Request* const> /*requests*/) {}

  // Both hooks are called in every step. complete() runs once the batch is planned, and may still replace
  // this drafter's draft tokens, in the batch and in the requests. observe() runs after the model's logits
  // have been used, and before any rejected draft is rewound.
  virtual void complete(std::span<const Slice> /*slices*/, Batch& /*step*/) {}
  virtual void observe(std::span<const Slice> /*slices*/, const Batch& /*step*/) {}

  // Drops the drafter's state for a request that has ended.
  virtual void forget(const Request& request) = 0;
};

}  // namespace telquel
