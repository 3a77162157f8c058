#pragma once

#include <vector>

#include "program/device.h"
#include "state/page_store.h"

namespace telquel {

// The tokens that are known, of which the first state.length are computed.
struct Sequence {
  std::vector<TokenId> tokens;
  SequenceState state;
  int64_t first_wanted = 0;  // the first position whose logits are still to be delivered
  int64_t reused = 0;        // tokens taken over from an earlier sequence

  int64_t pending() const { return std::ssize(tokens) - state.length; }
};

// A sequence's part of a batch. Its last `outputs` rows get logits.
struct Slice {
  Sequence* sequence;
  int64_t first_position;
  int64_t first_row;
  int64_t rows;
  int64_t first_output;
  int64_t outputs;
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

  // The batch is valid until a sequence in it is next planned or removed.
  const std::vector<Slice>& plan(Batch& batch);

 private:
  bool place(size_t index, Batch& batch);
  bool preempt_after(size_t index);
  bool is_planned(const Sequence* sequence) const;

  PageStore& pages_;
  const Limits& limits_;
  int64_t most_running_;
  std::vector<Sequence*> queue_;  // oldest first
  Sequence retired_;
  std::vector<Slice> slices_;
  bool short_of_pages_ = false;  // in this step
};

}  // namespace telquel
