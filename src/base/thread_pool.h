#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/os/placement.h"
#include "base/stopwatch.h"

namespace telquel {

// A parallel loop over independent items of work. Neither prepare() nor run() may throw.
class Task {
 public:
  virtual ~Task() = default;

  // Called once all earlier tasks are complete. Returns the number of items, below 2^32.
  virtual int64_t prepare() = 0;
  virtual void run(int64_t begin, int64_t end, int worker) = 0;

  // Memory that `worker` will probably read soon after this task. It is prefetched if the worker has to wait.
  virtual std::span<const std::byte> upcoming(int /*worker*/) const { return {}; }

  double seconds = 0;  // wall time of its last run
};

// Runs tasks one after another, each on all threads, with one wake-up for the whole list.
//
// Each thread starts on its own share of a task's items, so that it reads one long run of memory. It then
// steals work from the ends of the other threads' shares, starting with those on its own NUMA node.
//
// There is no barrier between tasks. A task is complete when all its items are, and the thread that finishes
// the last item starts the next task. So a thread that is slow to wake, or is descheduled while idle, does
// not delay the others.
class ThreadPool {
 public:
  // `threads` includes the caller of run(), which is worker 0. `placement` must be for the same thread count.
  explicit ThreadPool(int threads, std::shared_ptr<const Placement> placement = nullptr);
  ~ThreadPool();

  int size() const { return size_; }
  static int64_t share_start(int64_t items, int worker, int threads) { return items * worker / threads; }

  // Moves each row of a matrix to the NUMA node of the worker that is first assigned that row. `matrix` holds
  // rows [first, end) of a task that has `total` rows. Does nothing without a placement.
  void place_rows(std::span<const std::byte> matrix, int64_t first, int64_t end, int64_t total) const;

  void run(std::span<Task* const> tasks);
  void for_each(int64_t items, const std::function<void(int64_t item)>& action);

 private:
  struct alignas(8) Range {
    uint32_t begin;
    uint32_t end;
  };
  struct alignas(64) Share {
    std::atomic<Range> unclaimed{};
  };

  void stop();
  void run_with(const Team& team, const std::function<void()>& action) const;
  void work_until(const std::atomic<bool>& finished, int worker, const Team& team);
  int64_t drain(Share& share, bool own, int worker);
  void open_next(int worker);
  void wait(const std::atomic<bool>& finished, uint64_t seen, std::span<const std::byte>& upcoming);
  void wake();

  const int size_;
  std::shared_ptr<const Placement> placement_;
  std::vector<Team> teams_;  // a single team if there is no placement
  std::vector<Share> shares_;
  // Only the thread that starts a task writes these. Another thread reads current_ only after it has claimed
  // one of the task's items.
  std::span<Task* const> pending_;
  Task* current_ = nullptr;
  Stopwatch clock_;

  alignas(64) std::atomic<int64_t> unfinished_ = 0;  // items of the current task that are not done yet
  alignas(64) std::atomic<uint64_t> opened_ = 0;     // the number of tasks opened so far
  std::atomic<bool> list_finished_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;

  std::mutex mutex_;
  std::condition_variable woken_;
  std::vector<std::thread> threads_;
};

}  // namespace telquel
