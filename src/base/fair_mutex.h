#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace telquel {

// A ticket lock: threads get it in the order in which they asked. A thread that unlocks and at once locks
// again therefore cannot starve the waiting ones.
class FairMutex {
 public:
  void lock() {
    std::unique_lock guard(mutex_);
    const uint64_t ticket = issued_++;
    turn_.wait(guard, [&] { return serving_ == ticket; });
  }

  void unlock() {
    const std::lock_guard guard(mutex_);
    ++serving_;
    turn_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable turn_;
  uint64_t issued_ = 0;
  uint64_t serving_ = 0;
};

}  // namespace telquel
