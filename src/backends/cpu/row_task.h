#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/step.h"
#include "base/thread_pool.h"

namespace telquel::cpu {

using RowAction = std::function<void(int64_t row)>;

// A chain of row-wise work. A row goes through all of it while it is in the first-level cache.
class RowTask final : public Task {
 public:
  RowTask(const Step& step, Rows rows) : step_(step), rows_(rows) {}

  Rows rows() const { return rows_; }
  void add(RowAction action) { actions_.push_back(std::move(action)); }

  int64_t prepare() override { return step_.count(rows_); }
  void run(int64_t begin, int64_t end, int worker) override;

 private:
  const Step& step_;
  Rows rows_;
  std::vector<RowAction> actions_;
};

// For any node that has no task of its own.
RowAction row_action(const Step& step, const Node& node);

// Fills Step::angles, once for all layers.
RowAction angle_action(const Step& step, int32_t rotary);

}  // namespace telquel::cpu
