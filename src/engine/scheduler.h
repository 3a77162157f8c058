#pragma once

#include <algorithm>
#include <vector>

#include "program/device.h"
#include "state/page_store.h"

namespace telquel {

inline constexpr int64_t kLongestDraft = 32;  // tokens

// The tokens that are known, of which the first state.length are computed.
struct Sequence {
  std::vector<TokenId> tokens;
  SequenceState state;
  int64_t first_wanted = 0;    // the first position whose logits are still to be delivered
  int64_t reused = 0;          // tokens taken over from an earlier sequence
  int64_t prompt_length = 0;   // a next turn that rewrites the reply resumes there
  std::vector<TokenId> draft;  // a guess at what follows `tokens`, for the next step alone

  int64_t pending() const { return std::ssize(tokens) - state.length; }
  bool is_decoding() const { return pending() == 1 && state.length > 0; }
};

// A sequence's part of a batch. Its last `outputs` rows get logits.
struct Slice {
  Sequence* sequence;
  int64_t first_position;
  int64_t first_row;
  int64_t rows;
  int64_t first_output;
  int64_t outputs;
  int64_t drafted;  // the last rows, which hold its draft
};

// Fills each step: first a row for each sequence that is decoding, then chunks of prompts, oldest first.
// When pages run out, the newest sequence gives up its own and is computed again later.
class Scheduler {
 public:
  Scheduler(PageStore& pages, const Limits& limits, int64_t most_running)
      : pages_(pages), limits_(limits), most_running_(most_running) {}

  // The last sequence to be removed keeps its pages until the next is added. With `reuse`, that one takes
  // over what the two have in common, so a conversation computes each turn once.
  void add(Sequence& sequence, bool reuse);
  void remove(Sequence& sequence);

  const std::vector<Sequence*>& queue() const { return queue_; }

  // The sequences that may be given drafts now, and the tokens that those may have in all, which leaves
  // every other running sequence a row with logits.
  std::vector<Sequence*> decoding() const;
  int64_t spare_rows() const { return std::max<int64_t>(0, limits_.outputs - running()); }

  // The batch is valid until a sequence in it is next planned, settled or removed. A draft is left out if
  // there are no free pages for it.
  const std::vector<Slice>& plan(Batch& batch);

  // Once the tokens that the step gave are appended, drops the rows of the draft that they contradict.
  void settle(const Slice& slice);

 private:
  int64_t running() const { return std::min(std::ssize(queue_), most_running_); }
  bool place(size_t index, Batch& batch);
  bool preempt_after(size_t index);
  bool is_planned(const Sequence* sequence) const;

  PageStore& pages_;
  const Limits& limits_;
  int64_t most_running_;
  std::vector<Sequence*> queue_;  // oldest first
  Sequence retired_;
  std::vector<Slice> slices_;
  std::vector<TokenId> run_;
  bool short_of_pages_ = false;  // in this step
};

}  // namespace telquel
