#include "backends/cpu/split_task.h"

#include <algorithm>

namespace telquel::cpu {

int64_t SplitTask::prepare() {
  const int64_t rows = step_.batch->rows();
  first_slots_.assign(1, 0);
  for (int64_t row = 0; row < rows; ++row) first_slots_.push_back(first_slots_.back() + parts(row));
  const int64_t total = first_slots_.back();
  split_ = step_.threads > 1 && rows < 4 * step_.threads && total > rows && total <= slots_;
  return split_ ? total : rows;
}

void SplitTask::run(int64_t begin, int64_t end, int worker) {
  while (!split_ && begin < end) run_row(begin++, worker);
  while (begin < end) {
    const auto next = std::ranges::upper_bound(first_slots_, begin);
    const int64_t first = *(next - 1);
    const int64_t stop = std::min(end, *next);
    run_parts(next - first_slots_.begin() - 1, begin - first, stop - first, first, worker);
    begin = stop;
  }
}

void SplitTask::Joiner::run(int64_t begin, int64_t end, int worker) {
  for (int64_t row = begin; row < end; ++row) task_.join(row, task_.first_slots_[row], worker);
}

}  // namespace telquel::cpu
