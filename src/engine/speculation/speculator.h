#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/speculation/draft_model.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/step_cost.h"

namespace telquel {

// Speculative decoding. Before each step, this decides which Drafter drafts, for which requests, and how many
// tokens. It measures the time of steps, so its decisions vary from run to run; replies do not depend on
// them.
class Speculator {
 public:
  // Throws if the options are not valid, before any weights are read. `draft` may be null.
  Speculator(const ModelOptions& options, Runtime& runtime, Runtime* draft, const ModelTraits& model,
             const Sampler& sampler);
  void load();

  // Gives drafts to the `decoding` sequences, which must be Requests: at most `spare_rows` tokens in total.
  void propose(std::span<Sequence* const> decoding, int64_t spare_rows);
  // These call the hooks of the same names on every Drafter.
  void complete(std::span<const Slice> slices, Batch& step);
  void observe(std::span<const Slice> slices, const Batch& step);
  void record_step(std::span<const Slice> slices, double seconds);
  void forget(const Request& request);

 private:
  DraftPlan plan(Drafter& drafter, std::span<Request* const> requests, int64_t spare_rows) const;

  int64_t fixed_length_;  // 0 if draft lengths adapt to the measurements
  StepCost step_cost_;
  double plain_step_seconds_ = 0;  // what the last decoding step would have taken without its drafts
  std::vector<std::unique_ptr<Drafter>> drafters_;  // if two forecast the same gain, the earlier is chosen
};

}  // namespace telquel
