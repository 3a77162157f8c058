#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace telquel::testing {
namespace {

// Each item adds one to the sum of everything that the task before it wrote.
class Summing final : public Task {
 public:
  Summing(const Summing* before, int64_t items) : cells(items), before_(before) {}
  int64_t prepare() override {
    std::ranges::fill(cells, 0);
    return std::ssize(cells);
  }
  void run(int64_t begin, int64_t end, int /*worker*/) override {
    for (int64_t i = begin; i < end; ++i) {
      cells[i] += 1 + (before_ != nullptr ? std::reduce(before_->cells.begin(), before_->cells.end()) : 0);
    }
  }
  std::vector<int64_t> cells;

 private:
  const Summing* before_;
};

TEST(ThreadPool, RunsEachItemOnceAndTasksInOrder) {
  for (const int threads : {1, 2, 9}) {
    ThreadPool pool(threads);
    Summing a(nullptr, 100);
    Summing empty(&a, 0);
    Summing b(&a, 1);
    Summing c(&b, 37);
    Summing d(&c, 3);
    for (int round = 0; round < 300; ++round) {
      pool.run(std::array<Task*, 5>{&a, &empty, &b, &c, &d});
      ASSERT_EQ(d.cells, std::vector<int64_t>(3, 1 + 37 * 102));
    }
  }
}

}  // namespace
}  // namespace telquel::testing
