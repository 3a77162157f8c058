#include "engine/speculation/draft_head.h"

#include <algorithm>
#include <utility>

#include "base/stopwatch.h"

namespace telquel {

DraftHead::DraftHead(const ModelOptions& options, Runtime& runtime, const Sampler& sampler)
    : NeuralDrafter("draft head", options.reporter, *runtime.draft_head(), runtime.program(), sampler,
                    runtime.program().vocabulary()),
      runtime_(runtime),
      head_(*runtime.draft_head()) {}

int64_t DraftHead::room(const Request& request) const {
  const auto last = last_hidden_.find(&request);
  return last != last_hidden_.end() && last->second.length == request.state.length ? kLongestDraft : 0;
}

void DraftHead::draft(std::span<Request* const> requests, std::span<const int64_t> lengths,
                      double step_seconds) {
  for (size_t i = 0; i < requests.size(); ++i) requests[i]->draft.assign(lengths[i], 0);
  step_seconds_ = step_seconds;
}

void DraftHead::complete(std::span<const Slice> slices, Batch& step) {
  page_copies_ = step.page_copies;
  const std::optional<double> step_seconds = std::exchange(step_seconds_, std::nullopt);
  if (!step_seconds) return;
  std::vector<Unfinished> drafts;
  for (const Slice& slice : slices) {
    if (slice.drafted > 0)
      drafts.push_back({&slice, slice.sequence->tokens, last_hidden_.at(slice.sequence).values});
  }
  while (!drafts.empty()) {
    const Stopwatch clock;
    draft_one_token(drafts, step);
    record_cost(clock.seconds(), *step_seconds);
    std::erase_if(drafts, [](const Unfinished& draft) {
      return std::ssize(draft.tokens) == draft.slice->first_position + draft.slice->rows;
    });
  }
  for (const Slice& slice : slices) {
    if (slice.drafted > 0) record_draft(static_cast<Request&>(*slice.sequence));
  }
}

void DraftHead::draft_one_token(std::span<Unfinished> drafts, Batch& step) {
  batch_.clear();
  inputs_.clear();
  for (const Unfinished& draft : drafts) {
    batch_.add_sequence(std::span(draft.tokens).last(1), std::ssize(draft.tokens) - 1, 1,
                        draft.slice->sequence->state.tables);
    inputs_.insert(inputs_.end(), draft.hidden.begin(), draft.hidden.end());
  }
  run();
  const Executable& head = runtime_.draft_executable();
  for (int64_t row = 0; row < std::ssize(drafts); ++row) {
    auto& [slice, tokens, hidden] = drafts[row];
    auto& request = static_cast<Request&>(*slice->sequence);
    const TokenId id = sample(head.read(head_.logits, row), tokens, request).value_or(0);
    const int64_t index = std::ssize(tokens) - std::ssize(request.tokens);
    request.draft[index] = step.tokens[slice->first_row + 1 + index] = id;
    tokens.push_back(id);
    std::ranges::copy(head.read(head_.hidden, row), hidden.begin());
  }
}

void DraftHead::observe(std::span<const Slice> slices, const Batch& step) {
  if (is_broken()) return;
  const auto hidden_of = [&](int64_t row) {
    return runtime_.executable().read(runtime_.program().hidden, row);
  };
  const int64_t width = head_.values[head_.hidden].width;
  inputs_.resize(step.rows() * width);
  for (const Slice& slice : slices) {
    LastHidden& last = last_hidden_[slice.sequence];
    if (last.length != slice.first_position || last.values.empty()) last.values.assign(width, 0);
    std::ranges::copy(last.values, &inputs_[slice.first_row * width]);
    for (int64_t row = slice.first_row + 1; row < slice.first_row + slice.rows; ++row)
      std::ranges::copy(hidden_of(row - 1), &inputs_[row * width]);
    last.length = slice.accepted_length();
    if (last.length > slice.first_position)
      std::ranges::copy(hidden_of(slice.first_row + last.length - 1 - slice.first_position),
                        last.values.begin());
  }
  batch_ = step;
  batch_.output_rows.clear();
  run();
}

void DraftHead::run() {
  batch_.page_copies = std::exchange(page_copies_, {});
  batch_.inputs = {inputs_};
  runtime_.draft_executable().run(batch_);
}

void DraftHead::forget(const Request& request) {
  NeuralDrafter::forget(request);
  last_hidden_.erase(&request);
}

}  // namespace telquel
