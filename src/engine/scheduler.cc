#include "engine/scheduler.h"

#include <algorithm>

namespace telquel {

void Scheduler::add(Sequence& sequence, bool reuse) {
  queue_.push_back(&sequence);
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

const std::vector<Slice>& Scheduler::plan(Batch& batch) {
  batch.clear();
  slices_.clear();
  short_of_pages_ = false;
  const size_t running = std::min<size_t>(queue_.size(), most_running_);
  for (size_t i = 0; i < running; ++i) {
    if (queue_[i]->pending() == 1 && queue_[i]->state.length > 0) place(i, batch);
  }
  for (size_t i = 0; i < running; ++i) {
    // A sequence that starts now would only take back the pages that were just freed.
    if (short_of_pages_ && queue_[i]->state.length == 0 && !slices_.empty()) break;
    if (queue_[i]->pending() > 0 && !place(i, batch)) break;
  }
  return slices_;
}

bool Scheduler::place(size_t index, Batch& batch) {
  Sequence& sequence = *queue_[index];
  const int64_t start = sequence.state.length;
  const int64_t without_logits = std::max<int64_t>(0, sequence.first_wanted - start);
  const int64_t first_output = std::ssize(batch.output_rows);
  const int64_t rows = std::min(
      {sequence.pending(), limits_.rows - batch.rows(), without_logits + limits_.outputs - first_output});
  if (rows == 0) return false;
  pages_.release_unreachable(sequence.state);
  while (!pages_.extend(sequence.state, rows, batch.page_copies)) {
    if (retired_.state.length > 0) {
      pages_.rewind(retired_.state, 0);
      continue;
    }
    short_of_pages_ = true;
    if (!preempt_after(index)) return false;
  }
  const int64_t outputs = std::max<int64_t>(0, rows - without_logits);
  slices_.push_back({&sequence, start, batch.rows(), rows, first_output, outputs});
  batch.add_sequence(std::span(sequence.tokens).subspan(start, rows), start, outputs, sequence.state.tables);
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
