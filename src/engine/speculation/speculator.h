#pragma once

#include <memory>
#include <span>
#include <unordered_map>

#include "engine/speculation/draft_model.h"
#include "engine/speculation/prompt_lookup.h"
#include "engine/speculation/step_cost.h"

namespace telquel {

// Decides before each step which requests get a draft, from where, and how long. It reads the clock, so its
// decisions vary from run to run; replies do not depend on them.
class Speculator {
 public:
  // Throws if the options are not valid, before any weights are read. `draft` may be null.
  Speculator(const ModelOptions& options, const Runtime& runtime, Runtime* draft, const ModelTraits& model,
             const Sampler& sampler);
  void load();

  // Gives drafts of at most `spare_rows` tokens in all to the sequences, which are decoding requests.
  void propose(std::span<Sequence* const> decoding, int64_t spare_rows);
  void record_step(std::span<const Slice> slices, double seconds);
  void forget(const Request& request);

 private:
  // What is known of the drafts for one request.
  struct Record {
    PromptLookup lookup;
    HitRate model_rate{0.75};
    std::vector<TokenId> model_draft;  // not yet scored
    int64_t model_draft_position = 0;
  };

  Record& update(const Request& request);
  DraftPlan plan(std::span<const std::vector<double>> chances, int64_t spare_rows, double drafting) const;
  void draft_with_model(std::span<Request* const> requests, const DraftPlan& plan);

  int64_t fixed_length_;  // 0 if lengths follow the measurements
  StepCost step_cost_;
  std::unordered_map<const Request*, Record> records_;
  double plain_step_seconds_ = 0;  // what the last decoding step would have taken without its drafts

  std::unique_ptr<DraftModel> model_;
  // The time of one of its steps, in steps of the main model: by their sizes, and as measured.
  double expected_drafting_ = 0;
  double drafting_ = 0;
};

}  // namespace telquel
