#pragma once

#include <optional>

#include "base/file.h"

namespace telquel {

// An exclusive flock(2), which is also what Python's filelock takes. It ends with this object or with the
// process. On a file system that has no locks, try_lock() succeeds without one.
class FileLock {
 public:
  explicit FileLock(Path path) : path_(std::move(path)) {}

  // Creates the file if need be. False while another holder has it.
  bool try_lock();

 private:
  Path path_;
  std::optional<Descriptor> file_;
};

}  // namespace telquel
