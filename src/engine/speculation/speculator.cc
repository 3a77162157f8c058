#include "engine/speculation/speculator.h"

#include <algorithm>

#include "base/error.h"
#include "program/cost.h"

namespace telquel {
namespace {

// A draft model that is left idle regains this share of its good name in each step, and so is tried again.
constexpr double kForgiven = 1.0 / 256;

int64_t checked_length(const SpeculationOptions& options) {
  if (options.tokens < 0 || options.tokens > kLongestDraft) {
    fail(ErrorCode::kInvalidArgument, "the length of drafts is {}, but it must be between 0 and {}",
         options.tokens, kLongestDraft);
  }
  return options.tokens;
}

std::vector<double> powers(double chance, int64_t count) {
  std::vector<double> chances;
  for (double power = chance; std::ssize(chances) < count; power *= chance) chances.push_back(power);
  return chances;
}

// Every draft in full, or as evenly cut as the rows require.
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

Speculator::Speculator(const ModelOptions& options, const Runtime& runtime, Runtime* draft,
                       const ModelTraits& model, const Sampler& sampler)
    : fixed_length_(checked_length(options.speculation)), step_cost_(runtime.limits().outputs) {
  if (draft == nullptr) return;
  model_ = std::make_unique<DraftModel>(options, *draft, model, sampler);
  drafting_ = expected_drafting_ = static_cast<double>(cost_of(model_->program()).bytes_per_token) /
                                   static_cast<double>(cost_of(runtime.program()).bytes_per_token);
}

void Speculator::load() {
  if (model_) model_->load();
}

void Speculator::propose(std::span<Sequence* const> decoding, int64_t spare_rows) {
  if (decoding.empty()) return;
  std::vector<Request*> requests;
  std::vector<std::vector<TokenId>> lookups;
  std::vector<std::vector<double>> lookup_chances;
  std::vector<std::vector<double>> model_chances;
  for (Sequence* sequence : decoding) {
    Request& request = *requests.emplace_back(static_cast<Request*>(sequence));
    const Record& record = update(request);
    const int64_t length = std::min(request.draft_room(), fixed_length_ > 0 ? fixed_length_ : kLongestDraft);
    Draft lookup = record.lookup.guess(request.tokens, length);
    lookups.push_back(std::move(lookup.tokens));
    lookup_chances.push_back(std::move(lookup.chances));
    if (model_)
      model_chances.push_back(powers(record.model_rate.chance(), std::min(length, model_->room(request))));
  }

  const DraftPlan from_lookup = plan(lookup_chances, spare_rows, 0);
  if (model_) {
    const DraftPlan from_model = plan(model_chances, spare_rows, drafting_);
    if (has_drafts(from_model) && from_model.gain >= from_lookup.gain)
      return draft_with_model(requests, from_model);
    drafting_ += kForgiven * (expected_drafting_ - drafting_);
    for (const Request* request : requests) records_[request].model_rate.fade(kForgiven);
  }
  for (size_t i = 0; i < requests.size(); ++i)
    requests[i]->draft.assign(lookups[i].begin(), lookups[i].begin() + from_lookup.lengths[i]);
}

// Scores the guesses for the tokens that came since the last step.
Speculator::Record& Speculator::update(const Request& request) {
  Record& record = records_[&request];
  record.lookup.follow(request.tokens);
  const auto actual = std::span(request.tokens).subspan(record.model_draft_position);
  for (size_t i = 0; i < std::min(record.model_draft.size(), actual.size()); ++i) {
    record.model_rate.record(record.model_draft[i] == actual[i]);
    if (record.model_draft[i] != actual[i]) break;
  }
  record.model_draft.clear();
  return record;
}

DraftPlan Speculator::plan(std::span<const std::vector<double>> chances, int64_t spare_rows,
                           double drafting) const {
  return fixed_length_ > 0 ? plan_whole_drafts(chances, spare_rows)
                           : plan_drafts(chances, spare_rows, step_cost_, drafting);
}

void Speculator::draft_with_model(std::span<Request* const> requests, const DraftPlan& plan) {
  const std::optional<double> seconds = model_->draft(requests, plan.lengths);
  if (seconds && plain_step_seconds_ > 0)
    drafting_ += (std::min(*seconds / plain_step_seconds_, 2 * drafting_) - drafting_) / 8;
  for (const Request* request : requests) {
    Record& record = records_[request];
    record.model_draft = request->draft;
    record.model_draft_position = std::ssize(request->tokens);
  }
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
  records_.erase(&request);
  if (model_) model_->forget(request);
}

}  // namespace telquel
