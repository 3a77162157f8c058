#include "base/machine.h"

#include <locale>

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

}  // namespace
}  // namespace telquel::testing
