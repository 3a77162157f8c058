#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/stopwatch.h"

namespace telquel {

// Independent items of work. Neither function may throw.
class Task {
 public:
  virtual ~Task() = default;

  // Called once all earlier tasks are complete. Returns the number of items.
  virtual int64_t prepare() = 0;
  virtual void run(int64_t begin, int64_t end, int worker) = 0;

  double seconds = 0;  // wall time of its last run
};

// Runs tasks one after another, each on all threads, with one wake-up for the whole list.
//
// There is no barrier of threads: a task is complete when its items are, and whoever finishes the last
// one opens the next task. A thread that is slow to wake, or loses its core while idle, holds nobody up.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);  // counting the caller of run(), which is worker 0
  ~ThreadPool();

  int size() const { return size_; }
  void run(std::span<Task* const> tasks);
  void for_each(int64_t items, const std::function<void(int64_t item)>& action);

 private:
  void stop();
  void work_until(const std::atomic<bool>& finished, int worker);
  bool run_some(int worker);
  void open_next(int worker);
  void wait(const std::atomic<bool>& finished);
  void wake();

  const int size_;
  std::span<Task* const> pending_;
  Task* current_ = nullptr;
  int64_t first_ticket_ = 0;  // of the current task
  Stopwatch clock_;

  // Items are numbered by tickets that never restart, so a late thread cannot mistake an old task for a
  // new one. done_ <= claimed_ <= opened_.
  alignas(64) std::atomic<int64_t> claimed_ = 0;
  alignas(64) std::atomic<int64_t> done_ = 0;
  alignas(64) std::atomic<int64_t> opened_ = 0;
  std::atomic<bool> list_finished_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;

  std::mutex mutex_;
  std::condition_variable woken_;
  std::vector<std::thread> threads_;
};

}  // namespace telquel
