#pragma once

#include <functional>
#include <type_traits>
#include <vector>

#include "backends/cpu/step.h"
#include "base/thread_pool.h"

namespace telquel::cpu {

using RowAction = std::function<void(int64_t row)>;

// A chain of row-wise ops. Each row passes through the whole chain while it is in the L1 cache.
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

// These ops divide their work among threads in a way of their own, and cpu_device.cc makes their tasks. Every
// other op is computed row by row. Either way, an op that lacks its overload fails to compile.
template <class Kind>
concept HasOwnTask =
    std::is_same_v<Kind, Linear> || std::is_same_v<Kind, Experts> || std::is_same_v<Kind, Attend> ||
    std::is_same_v<Kind, AttendShared> || std::is_same_v<Kind, SelectKeys> ||
    std::is_same_v<Kind, RecurrentConv> || std::is_same_v<Kind, DeltaRule>;

// Returns the function that computes one row of a node, or an empty function if the op has its own task.
RowAction row_action(const Step& step, const Node& node);

// Returns the function that computes a row's RoPE cosines and sines into Step::angles, once for all layers.
RowAction angle_action(const Step& step, int32_t rotary);

}  // namespace telquel::cpu
