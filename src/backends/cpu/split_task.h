#pragma once

#include <vector>

#include "backends/cpu/step.h"
#include "base/thread_pool.h"

namespace telquel::cpu {

// A task whose work on each row consists of independent parts, which are then joined in order. Normally a
// work item is a whole row. When that leaves too few items for the threads, as in decoding, each part becomes
// an item with a slot for its result, and joiner() finishes the rows afterwards. Both ways do the same
// arithmetic in the same order.
class SplitTask : public Task {
 public:
  Task& joiner() { return joiner_; }

  int64_t prepare() final;
  void run(int64_t begin, int64_t end, int worker) final;

 protected:
  SplitTask(const Step& step, int64_t slots) : step_(step), slots_(slots) {}

  virtual int64_t parts(int64_t row) const = 0;
  virtual void run_row(int64_t row, int worker) const = 0;
  // Computes parts [begin, end) of a row. Part i stores its result in slot `first_slot` + i.
  virtual void run_parts(int64_t row, int64_t begin, int64_t end, int64_t first_slot, int worker) const = 0;
  virtual void join(int64_t row, int64_t first_slot, int worker) const = 0;

  const Step& step_;

 private:
  class Joiner final : public Task {
   public:
    explicit Joiner(const SplitTask& task) : task_(task) {}
    int64_t prepare() override { return task_.split_ ? task_.step_.batch->rows() : 0; }
    void run(int64_t begin, int64_t end, int worker) override;

   private:
    const SplitTask& task_;
  };

  int64_t slots_;
  std::vector<int64_t> first_slots_;  // each row's first slot, followed by the total
  bool split_ = false;
  Joiner joiner_{*this};
};

}  // namespace telquel::cpu
