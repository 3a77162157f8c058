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

// Notices when mapped files are written, at a cost that does not grow with their number. Any thread may use
// it, and once a check has thrown, every later one throws the same error.
//
// It has two sources, because each has gaps. inotify follows a file through renames, and sees a write whose
// time was set back, but it reports a write only when that has ended, and never one through a mapping or from
// another machine. A file's size and time show those, but cost a system call for each file. So a quick check
// reads inotify's queue, and looks only at the files that someone has opened since they were mapped.
class FileWatch {
 public:
  // The mappings must outlive it.
  explicit FileWatch(std::span<const Mapping> mappings);
  ~FileWatch();
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;

  // Both throw kIo, naming the file. The first is for every step, and the second looks at every file.
  void check_quickly() { check(false); }
  void check_all() { check(true); }

  // Closing an inotify instance takes the kernel about 10 ms. A program that never sits idle, and may be done
  // in less than that, calls this first. Its watches then look at every file for their first moments instead.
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
  std::set<const MappedFile*> polled_;  // those that a quick check looks at
  int64_t bus_errors_ = 0;
  std::exception_ptr failure_;
};

}  // namespace telquel
