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

  // Reads the weights, if it has any.
  virtual void load() {}

  // For each of up to `length` tokens that it could draft, the chance that this token and all before it are
  // accepted. It must be cheap. This is also where a drafter learns from the request's newest tokens.
  virtual std::vector<double> forecast(const Request& request, int64_t length) = 0;
  // The time that drafting one more token for every request takes, in decode steps of the model.
  virtual double token_cost() const { return 0; }

  // Fills each Request::draft with at most its `lengths` tokens, which are within its last forecast.
  // `step_seconds` is the time of a decode step without drafts, or 0 if that is not known yet.
  virtual void draft(std::span<Request* const> requests, std::span<const int64_t> lengths,
                     double step_seconds) = 0;
  // Called instead of draft() in a step for which it was not chosen.
  virtual void sit_out(std::span<Request* const> /*requests*/) {}

  // These two are called in every step. The first comes when the batch is planned, and may still replace the
  // tokens of this drafter's own drafts, both there and in the requests. The second comes when the model has
  // run and its logits have been used, before any rejected draft is rewound.
  virtual void complete(std::span<const Slice> /*slices*/, Batch& /*step*/) {}
  virtual void observe(std::span<const Slice> /*slices*/, const Batch& /*step*/) {}

  // The request has ended.
  virtual void forget(const Request& request) = 0;
};

}  // namespace telquel
