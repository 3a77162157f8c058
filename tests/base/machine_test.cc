#include "base/machine.h"

#include <algorithm>
#include <array>
#include <locale>
#include <numeric>

#include "base/glob.h"
#include "base/thread_pool.h"
#include "support/support.h"

namespace telquel::testing {
namespace {

TEST(DefaultThreads, FollowTheQuotaAndSayWhy) {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "150000 100000\n");
  const ThreadChoice choice = default_threads(8, cgroup_limits(root.path()));
  EXPECT_EQ(choice.count, 1);
  EXPECT_EQ(choice.reason, "the cgroup allows 1.5 CPUs");

  root.write("sys/fs/cgroup/cpu.max", "20000 100000\n");
  EXPECT_EQ(default_threads(8, cgroup_limits(root.path())).count, 1);
  root.write("sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(default_threads(8, cgroup_limits(root.path())).count, 8);
}

TEST(CgroupLimits, AreTheTightestOnTheWayToTheRoot) {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/a/b\n");
  root.write("sys/fs/cgroup/a/cpu.max", "300000 100000\n");
  root.write("sys/fs/cgroup/a/memory.max", "max\n");
  root.write("sys/fs/cgroup/a/b/cpu.max", "600000 100000\n");
  root.write("sys/fs/cgroup/a/b/memory.max", "4096\n");
  EXPECT_EQ(cgroup_limits(root.path()).cpus, 3);
  EXPECT_EQ(cgroup_limits(root.path()).memory, 4096);
}

TEST(CgroupLimits, AreReadFromVersionOneInAContainer) {
  const TempFolder root;
  root.write("proc/self/cgroup", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n");
  EXPECT_EQ(cgroup_limits(root.path()).cpus, 4);
  EXPECT_EQ(cgroup_limits(root.path()).memory, 8192);
}

TEST(CgroupLimits, AreReadAlikeInAHostWhoseLocaleGroupsDigitsWithSpaces) {
  struct French final : std::numpunct<char> {
    char do_thousands_sep() const override { return ' '; }
    std::string do_grouping() const override { return "\3"; }
  };
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "300000 100000\n");
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new French));
  EXPECT_EQ(cgroup_limits(root.path()).cpus, 3);
  std::locale::global(before);
}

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

TEST(Glob, MatchesTextNumbersAndAlternatives) {
  EXPECT_TRUE(matches_glob("*.#", "model.layers.12"));
  EXPECT_FALSE(matches_glob("*.#", "model.layers.12.mlp"));
  EXPECT_FALSE(matches_glob("*.#", "transformer.h.0.ln_1"));
  EXPECT_FALSE(matches_glob("*.1", "model.layers.11"));
  EXPECT_TRUE(matches_glob("x|a*b*c", "abbcc"));
  EXPECT_FALSE(matches_glob("x|a*b*c", "acb"));
  EXPECT_TRUE(matches_glob("*", ""));
}

}  // namespace
}  // namespace telquel::testing
