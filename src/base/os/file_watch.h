#pragma once

#include <chrono>
#include <exception>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "base/os/memory.h"

namespace telquel {

// Detects writes to memory-mapped files, at a cost that does not grow with the number of files. It is
// thread-safe. Once a check has thrown, every later check throws the same error.
//
// It combines inotify with polling, because each misses some writes. inotify follows a file through renames,
// and sees a write even if the modification time is then set back. But it reports a write only after the
// write ends, and misses writes made through mmap or from another machine. Polling a file's size and
// modification time detects such writes, but costs a system call for each file. So a quick check reads
// inotify's queue, and polls only the files that someone has opened since they were mapped.
class FileWatch {
 public:
  // The mappings must outlive the FileWatch.
  explicit FileWatch(std::span<const Mapping> mappings);
  ~FileWatch();
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;

  // Both throw kIo, naming the file that changed. check_quickly() is cheap enough to call at every step,
  // while check_all() polls every file.
  void check_quickly() { check(false); }
  void check_all() { check(true); }

  // Makes each later FileWatch poll all its files for the first 50 ms, and only then start inotify. Closing
  // an inotify instance takes the kernel about 10 ms, which would slow a short run. Call this only in a
  // program that never sits idle, since inotify is started by the first check after that delay.
  static void subscribe_lazily();

 private:
  using Clock = std::chrono::steady_clock;

  void check(bool all);
  void subscribe();
  void read_events();

  std::vector<const MappedFile*> files_;
  std::mutex mutex_;
  Clock::time_point subscription_due_;
  Clock::time_point full_check_due_;
  int inotify_ = -1;
  std::multimap<int, const MappedFile*> by_watch_;
  std::set<const MappedFile*> polled_;  // the files that a quick check polls
  int64_t bus_errors_ = 0;
  std::exception_ptr failure_;
};

}  // namespace telquel
