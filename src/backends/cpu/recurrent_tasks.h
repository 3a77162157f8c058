#pragma once

#include <vector>

#include "backends/cpu/row_task.h"
#include "backends/cpu/step.h"
#include "base/thread_pool.h"

namespace telquel::cpu {

// The task of an op that carries a state from each token to the next. A sequence's tokens in the batch (a
// *run*) must be processed in order, but the state is cut into independent blocks. A work item is one block
// for one run.
class RecurrentTask : public Task {
 public:
  int64_t prepare() final;
  void run(int64_t begin, int64_t end, int worker) final;

 protected:
  struct Block {
    int64_t head;
    int64_t offset;  // `offset` and `size` are in floats, within the head's state
    int64_t size;
  };
  // Consecutive tokens of a run that leave their state in the same page, and one block of that state.
  struct Segment {
    int64_t first_row;
    int64_t rows;
    const float* from;  // may be `to`
    float* to;
    const float* upcoming;  // the block that this thread will probably read next
  };

  RecurrentTask(const Step& step, const Node& node, CacheId state)
      : step_(step), node_(node), state_(state) {}

  virtual void advance(int64_t block, const Segment& segment) const = 0;

  const Step& step_;
  const Node& node_;
  std::vector<Block> blocks_;

 private:
  float* block_in(PageId page, int64_t block) const;
  const float* first_read(int64_t item) const;

  CacheId state_;
  std::vector<int64_t> run_starts_;  // the first row of each run, and then the number of rows
  int64_t runs_ = 0;
};

// A block is a few channels, and its state is their last inputs: [taps - 1][channels], oldest first.
class RecurrentConvTask final : public RecurrentTask {
 public:
  RecurrentConvTask(const Step& step, const Node& node);

  void load();

 private:
  void advance(int64_t block, const Segment& segment) const override;

  const RecurrentConv& op_;
  std::vector<float> taps_;  // [block][tap][channel]
};

// A block is kDeltaColumns columns of one value head's state.
class DeltaRuleTask final : public RecurrentTask {
 public:
  DeltaRuleTask(const Step& step, const Node& node, BufferSizes& sizes);

  // Returns the action that normalises a row's queries and keys and computes its gates, once for all blocks.
  // The action must run on every row before this task does.
  RowAction input_action() const;

 private:
  void advance(int64_t block, const Segment& segment) const override;
  // Returns what input_action() stores in Step::partials for a row and a key head: the query, the key, and
  // then the gates of each value head that the key head serves.
  float* inputs(int64_t key_head, int64_t row) const;

  const DeltaRule& op_;
  int64_t group_;  // value heads per key head
  int64_t input_floats_;
};

}  // namespace telquel::cpu
