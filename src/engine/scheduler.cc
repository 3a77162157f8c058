#include "engine/scheduler.h"

#include <algorithm>
#include <functional>

namespace telquel {

void Scheduler::add(Sequence& sequence, bool reuse) {
  queue_.push_back(&sequence);
  sequence.prompt_length = std::ssize(sequence.tokens);
  const int64_t common =
      std::ranges::mismatch(sequence.tokens, retired_.tokens).in1 - sequence.tokens.begin();
  const int64_t usable = std::min({common, retired_.state.length, sequence.first_wanted});
  sequence.reused = reuse && pages_.can_rewind(retired_.state, usable) ? usable : 0;
  pages_.rewind(retired_.state, sequence.reused);
  std::swap(sequence.state, retired_.state);
}

void Scheduler::remove(Sequence& sequence) {
  if (std::erase(queue_, &sequence) == 0 || sequence.state.length == 0) return;
  pages_.rewind(retired_.state, 0);
  std::swap(sequence.state, retired_.state);
  retired_.tokens.swap(sequence.tokens);
}

std::vector<Sequence*> Scheduler::decoding() const {
  std::vector<Sequence*> sequences;
  std::copy_if(queue_.begin(), queue_.begin() + running(), std::back_inserter(sequences),
               std::mem_fn(&Sequence::is_decoding));
  return sequences;
}

const std::vector<Slice>& Scheduler::plan(Batch& batch) {
  batch.clear();
  slices_.clear();
  short_of_pages_ = false;
  for (int64_t i = 0; i < running(); ++i) {
    if (!queue_[i]->is_decoding() || !place(i, batch)) queue_[i]->draft.clear();
  }
  for (int64_t i = 0; i < running(); ++i) {
    // A sequence that starts now would only take back the pages that were just freed.
    if (short_of_pages_ && queue_[i]->state.length == 0 && !slices_.empty()) break;
    if (queue_[i]->pending() > 0 && !place(i, batch)) break;
  }
  return slices_;
}

void Scheduler::settle(const Slice& slice) {
  Sequence& sequence = *slice.sequence;
  if (slice.drafted > 0) pages_.rewind(sequence.state, std::ssize(sequence.tokens) - 1);
  sequence.draft.clear();
}

bool Scheduler::place(size_t index, Batch& batch) {
  Sequence& sequence = *queue_[index];
  const int64_t start = sequence.state.length;
  const int64_t without_logits = std::max<int64_t>(0, sequence.first_wanted - start);
  const int64_t first_output = std::ssize(batch.output_rows);
  const int64_t rows = std::min(
      {sequence.pending(), limits_.rows - batch.rows(), without_logits + limits_.outputs - first_output});
  if (rows == 0) return false;
  pages_.release_unreachable(sequence.state, sequence.prompt_length);
  while (!pages_.extend(sequence.state, rows + std::ssize(sequence.draft), batch.page_copies)) {
    if (retired_.state.length > 0) {
      pages_.rewind(retired_.state, 0);
      continue;
    }
    if (!sequence.draft.empty()) {
      sequence.draft.clear();
      continue;
    }
    short_of_pages_ = true;
    if (!preempt_after(index)) return false;
  }
  run_.assign(sequence.tokens.begin() + start, sequence.tokens.begin() + start + rows);
  run_.insert(run_.end(), sequence.draft.begin(), sequence.draft.end());
  const int64_t outputs = std::max<int64_t>(0, std::ssize(run_) - without_logits);
  slices_.push_back(
      {&sequence, start, batch.rows(), std::ssize(run_), first_output, outputs, std::ssize(sequence.draft)});
  batch.add_sequence(run_, start, outputs, sequence.state.tables);
  return true;
}

bool Scheduler::preempt_after(size_t index) {
  for (size_t i = queue_.size() - 1; i > index; --i) {
    if (queue_[i]->state.length == 0 || is_planned(queue_[i])) continue;
    pages_.rewind(queue_[i]->state, 0);
    return true;
  }
  return false;
}

bool Scheduler::is_planned(const Sequence* sequence) const {
  return std::ranges::find(slices_, sequence, &Slice::sequence) != slices_.end();
}

}  // namespace telquel
