#pragma once

#include <optional>

#include "base/file.h"

namespace telquel {

// An exclusive flock(2), which is also what Python's filelock takes. It ends with this object or with the
// process.
class FileLock {
 public:
  explicit FileLock(Path path) : path_(std::move(path)) {}

  enum class Outcome { kLocked, kBusy, kUnsupported };  // the last, by the file system

  // Creates the file if need be.
  Outcome try_lock();

 private:
  Path path_;
  std::optional<Descriptor> file_;
};

}  // namespace telquel
