#include "engine/speculation/speculator.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/speculation/draft_head.h"
#include "engine/speculation/lookup_drafter.h"

namespace telquel {
namespace {

int64_t checked_length(const SpeculationOptions& options) {
  if (options.tokens < 0 || options.tokens > kLongestDraft) {
    fail(ErrorCode::kInvalidArgument, "the length of drafts is {}, but it must be between 0 and {}",
         options.tokens, kLongestDraft);
  }
  return options.tokens;
}

// Plans drafts of a fixed length: each is taken in full, or all are shortened evenly to fit `spare_rows`.
DraftPlan plan_whole_drafts(std::span<const std::vector<double>> chances, int64_t spare_rows) {
  DraftPlan plan{std::vector<int64_t>(chances.size())};
  for (int64_t length = 1; length <= kLongestDraft; ++length) {
    for (size_t i = 0; i < chances.size() && spare_rows > 0; ++i) {
      if (std::ssize(chances[i]) < length) continue;
      plan.lengths[i] = length;
      --spare_rows;
    }
  }
  return plan;
}

bool has_drafts(const DraftPlan& plan) { return std::ranges::max(plan.lengths) > 0; }

}  // namespace

Speculator::Speculator(const ModelOptions& options, Runtime& runtime, Runtime* draft,
                       const ModelTraits& model, const Sampler& sampler)
    : fixed_length_(checked_length(options.speculation)), step_cost_(runtime.limits().outputs) {
  if (draft != nullptr)
    drafters_.push_back(std::make_unique<DraftModel>(options, *draft, runtime.program(), model, sampler));
  if (runtime.draft_head() != nullptr)
    drafters_.push_back(std::make_unique<DraftHead>(options, runtime, sampler));
  drafters_.push_back(std::make_unique<LookupDrafter>());
}

void Speculator::load() {
  for (const auto& drafter : drafters_) drafter->load();
}

void Speculator::propose(std::span<Sequence* const> decoding, int64_t spare_rows) {
  if (decoding.empty()) return;
  std::vector<Request*> requests;
  for (Sequence* sequence : decoding) requests.push_back(static_cast<Request*>(sequence));

  const Drafter* chosen = nullptr;
  DraftPlan best;
  for (const auto& drafter : drafters_) {
    DraftPlan offer = plan(*drafter, requests, spare_rows);
    if (!has_drafts(offer) || (chosen != nullptr && offer.gain <= best.gain)) continue;
    chosen = drafter.get();
    best = std::move(offer);
  }
  for (const auto& drafter : drafters_) {
    if (drafter.get() == chosen) {
      drafter->draft(requests, best.lengths, plain_step_seconds_);
    } else {
      drafter->sit_out(requests);
    }
  }
}

DraftPlan Speculator::plan(Drafter& drafter, std::span<Request* const> requests, int64_t spare_rows) const {
  const int64_t longest = fixed_length_ > 0 ? fixed_length_ : kLongestDraft;
  std::vector<std::vector<double>> chances;
  for (const Request* request : requests)
    chances.push_back(drafter.forecast(*request, std::min(request->draft_room(), longest)));
  return fixed_length_ > 0 ? plan_whole_drafts(chances, spare_rows)
                           : plan_drafts(chances, spare_rows, step_cost_, drafter.token_cost());
}

void Speculator::complete(std::span<const Slice> slices, Batch& step) {
  for (const auto& drafter : drafters_) drafter->complete(slices, step);
}

void Speculator::observe(std::span<const Slice> slices, const Batch& step) {
  for (const auto& drafter : drafters_) drafter->observe(slices, step);
}

void Speculator::record_step(std::span<const Slice> slices, double seconds) {
  int64_t rows = 0;
  for (const Slice& slice : slices) {
    if (slice.rows != 1 + slice.drafted || slice.outputs != slice.rows) return step_cost_.interrupt();
    rows += slice.rows;
  }
  step_cost_.record(std::ssize(slices), rows, seconds);
  plain_step_seconds_ = seconds / step_cost_.ratio(rows, std::ssize(slices));
}

void Speculator::forget(const Request& request) {
  for (const auto& drafter : drafters_) drafter->forget(request);
}

}  // namespace telquel
