#include "base/os/placement.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <array>
#include <cstdlib>
#include <latch>
#include <tuple>

#include "base/os/machine.h"
#include "base/thread_pool.h"

namespace telquel::testing {
namespace {

using Teams = std::vector<Team>;

// While it exists, hwloc sees the machine that is described. With `real`, its processors are this machine's.
class PretendedMachine {
 public:
  explicit PretendedMachine(const std::string& description, bool real = false) {
    ::setenv("HWLOC_SYNTHETIC", description.c_str(), 1);
    ::setenv("HWLOC_THISSYSTEM", real ? "1" : "0", 1);
  }
  ~PretendedMachine() {
    ::unsetenv("HWLOC_SYNTHETIC");
    ::unsetenv("HWLOC_THISSYSTEM");
  }
};

Teams teams_on(const std::string& description, int threads) {
  const PretendedMachine machine(description);
  const std::shared_ptr<const Placement> placement = plan_placement(threads);
  return placement ? Teams(placement->teams().begin(), placement->teams().end()) : Teams();
}

TEST(Placement, SharesThreadsAmongNodes) {
  const std::string two_sockets = "package:2 [numa] core:8 pu:2";
  EXPECT_EQ(teams_on(two_sockets, 16), (Teams{{0, 0, 8}, {1, 8, 16}}));
  EXPECT_EQ(teams_on(two_sockets, 9), (Teams{{0, 0, 4}, {1, 4, 9}}));
  EXPECT_EQ(teams_on(two_sockets, 64), (Teams{{0, 0, 32}, {1, 32, 64}}));
  EXPECT_EQ(teams_on("package:2 l3:2 [numa] core:3 pu:1", 12),
            (Teams{{0, 0, 3}, {1, 3, 6}, {2, 6, 9}, {3, 9, 12}}));
  EXPECT_EQ(teams_on("package:4 [numa] core:1 pu:1", 2), (Teams{{1, 0, 1}, {3, 1, 2}}));
  const PretendedMachine machine(two_sockets);
  EXPECT_EQ(usable_cores(), 16);
}

TEST(Placement, LeavesAloneWhatOneNodeHolds) {
  EXPECT_EQ(teams_on("package:2 [numa] core:8 pu:2", 8), Teams());
  EXPECT_EQ(teams_on("[numa] package:2 core:8 pu:2", 64), Teams());
}

TEST(Placement, PassesOverMemoryThatHasNoCoresOfItsOwn) {
  EXPECT_EQ(teams_on("package:2 [numa] [numa] core:2 pu:1", 4), (Teams{{0, 0, 2}, {2, 2, 4}}));
  EXPECT_EQ(teams_on("[numa] package:2 [numa] core:2 pu:1", 4), (Teams{{0, 0, 2}, {1, 2, 4}}));
}

std::vector<int> allowed_processors() {
  cpu_set_t mask;
  EXPECT_EQ(::sched_getaffinity(0, sizeof mask, &mask), 0);
  std::vector<int> processors;
  for (int i = 0; i < CPU_SETSIZE; ++i) {
    if (CPU_ISSET(i, &mask)) processors.push_back(i);
  }
  return processors;
}

// Holds each worker in its first item until all have one, so that none takes another's.
class RollCall final : public Task {
 public:
  explicit RollCall(int workers) : masks(workers), present_(workers) {}
  int64_t prepare() override { return std::ssize(masks); }
  void run(int64_t /*begin*/, int64_t /*end*/, int worker) override {
    masks[worker] = allowed_processors();
    present_.arrive_and_wait();
  }
  std::vector<std::vector<int>> masks;

 private:
  std::latch present_;
};

// Each real processor pretends to be a node, among more that the affinity mask leaves out.
TEST(Placement, BindsWorkersAndReleasesTheCaller) {
  const std::vector<int> before = allowed_processors();
  if (before.size() < 2) {
    ASSERT_EQ(std::getenv("CI"), nullptr) << "needs two processors";
    GTEST_SKIP() << "needs two processors";
  }
  const PretendedMachine machine("package:" + std::to_string(before.back() + 3) + " [numa] core:1 pu:1",
                                 true);
  const int workers = 2 * static_cast<int>(before.size());
  ThreadPool pool(workers, plan_placement(workers));
  RollCall call(workers);
  pool.run(std::array<Task*, 1>{&call});
  for (int worker = 0; worker < workers; ++worker)
    EXPECT_EQ(call.masks[worker], std::vector{before[worker / 2]});
  EXPECT_EQ(allowed_processors(), before);
}

class RecordingPlacement final : public Placement {
 public:
  using Move = std::tuple<int, const std::byte*, size_t>;
  std::span<const Team> teams() const override { return teams_; }
  void run_with(const Team& /*team*/, const std::function<void()>& action) const override { action(); }
  void move_to(const Team& team, std::span<const std::byte> bytes) const override {
    moves.emplace_back(team.node, bytes.data(), bytes.size());
  }
  mutable std::vector<Move> moves;

 private:
  Teams teams_{{7, 0, 1}, {8, 1, 4}, {9, 4, 6}};
};

// The teams start on rows 0, 10 and 40 of 60, which are those of two matrices with 3 bytes to a row.
TEST(Placement, MovesRowsToTheTeamThatStartsOnThem) {
  const auto placement = std::make_shared<RecordingPlacement>();
  const ThreadPool pool(6, placement);
  const std::vector<std::byte> first(90);
  const std::vector<std::byte> second(90);
  pool.place_rows(first, 0, 30, 60);
  pool.place_rows(second, 30, 60, 60);
  const std::vector<RecordingPlacement::Move> expected{
      {7, first.data(), 30}, {8, first.data() + 30, 60}, {8, second.data(), 30}, {9, second.data() + 30, 60}};
  EXPECT_EQ(placement->moves, expected);
}

TEST(Placement, LeavesNoItemOfUnevenTeamsUndone) {
  ThreadPool pool(6, std::make_shared<RecordingPlacement>());
  for (int items = 0; items < 200; ++items) {
    std::vector<int> runs(items);
    pool.for_each(items, [&](int64_t item) { ++runs[item]; });
    ASSERT_EQ(runs, std::vector(items, 1));
  }
}

}  // namespace
}  // namespace telquel::testing
