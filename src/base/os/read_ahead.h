#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace telquel {

// Reads parts of mapped files in, in the order asked, on threads of its own. Those mostly wait for the
// disk, and there are several so that its queue stays full.
class ReadAhead {
 public:
  ReadAhead();

  void request(std::span<const std::byte> bytes);
  void wait_until_idle();

 private:
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::span<const std::byte>> queue_;
  int reading_ = 0;
  std::vector<std::jthread> threads_;  // last, so that they stop first
};

}  // namespace telquel
