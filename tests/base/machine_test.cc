#include "base/os/machine.h"

#include <locale>

#include "support/support.h"

namespace telquel::testing {
namespace {

TEST(DefaultThreads, FollowTheQuotaAndSayWhy) {
  unsetenv("OMP_NUM_THREADS");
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

TEST(DefaultThreads, AreLoweredByOpenMpsVariable) {
  for (const auto& [value, count] :
       {std::pair("1", 1), {" 3,2", 3}, {"64", 6}, {"0", 6}, {"-2", 6}, {"many", 6}, {"", 6}}) {
    setenv("OMP_NUM_THREADS", value, 1);
    EXPECT_EQ(default_threads(8, {.cpus = 6}).count, count) << value;
  }
  unsetenv("OMP_NUM_THREADS");
}

TEST(CgroupLimits, IncludeTheThresholdOfThrottling) {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/memory.max", "9000\n");
  root.write("sys/fs/cgroup/memory.high", "max\n");
  EXPECT_EQ(cgroup_limits(root.path()).memory, 9000);
  root.write("sys/fs/cgroup/memory.high", "7000\n");
  EXPECT_EQ(cgroup_limits(root.path()).memory, 7000);
}

TEST(AvailableMemory, IsWhatTheGroupsProcessesLeaveWithPageCacheCountedAsFree) {
  const TempFolder root;
  root.write("proc/meminfo", "MemTotal: 200 kB\nMemAvailable: 100 kB\n");
  root.write("proc/self/cgroup", "0::/job/step\n");
  EXPECT_EQ(memory_available(root.path()), 102400);
  root.write("sys/fs/cgroup/job/step/memory.max", "6000\n");
  root.write("sys/fs/cgroup/job/step/memory.current", "100\n");
  EXPECT_EQ(memory_available(root.path()), 5900);
  // Another step of the job holds 4000 of its own and 1000 of shared memory, which counts as "file" too.
  root.write("sys/fs/cgroup/job/memory.high", "9000\n");
  root.write("sys/fs/cgroup/job/memory.current", "8500\n");
  root.write(
      "sys/fs/cgroup/job/memory.stat",
      "anon 4000\nfile 4000\nshmem 1000\ninactive_file 1000\nactive_file 2000\nslab_reclaimable 500\n");
  EXPECT_EQ(memory_available(root.path()), 4000);
  root.write("sys/fs/cgroup/job/memory.high", "4500\n");
  EXPECT_EQ(memory_available(root.path()), 0);
}

TEST(AvailableMemory, IsReadFromVersionOneWithItsSubgroups) {
  const TempFolder root;
  root.write("proc/self/cgroup", "5:memory:/\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "8000\n");
  root.write(
      "sys/fs/cgroup/memory/memory.stat",
      "active_file 10\nhierarchical_memory_limit 9000\ntotal_inactive_file 1000\ntotal_active_file 2000\n");
  EXPECT_EQ(memory_available(root.path()), 4000);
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
