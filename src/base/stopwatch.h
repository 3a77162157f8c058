#pragma once

#include <chrono>

namespace telquel {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  // Returns the elapsed seconds, and restarts the stopwatch.
  double lap() {
    const Clock::time_point before = start_;
    start_ = Clock::now();
    return std::chrono::duration<double>(start_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace telquel
