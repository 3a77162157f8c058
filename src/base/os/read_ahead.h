#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace telquel {

// Reads parts of mapped files into memory on background threads, in the order of the requests. The threads
// mostly wait for the disk, and there are several so that its queue stays full.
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
  std::vector<std::jthread> threads_;  // declared last, so that they are joined first
};

// Asks the kernel to read the pages of a few bytes of a mapped file, and no others. It does not wait for
// them.
void start_reading(std::span<const std::byte> bytes);

}  // namespace telquel
