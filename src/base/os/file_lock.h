#pragma once

#include <optional>

#include "base/os/file.h"

namespace telquel {

// An exclusive flock(2) lock, the kind that Python's filelock takes too. It is released when this object is
// destroyed or the process ends.
class FileLock {
 public:
  explicit FileLock(Path path) : path_(std::move(path)) {}

  // kUnsupported means that the file system has no locks, or that this user may neither read nor create the
  // lock file.
  enum class Outcome { kLocked, kBusy, kUnsupported };

  // Creates the lock file if necessary. As in huggingface_hub, the file is made group-writable regardless of
  // the umask.
  Outcome try_lock();

 private:
  Path path_;
  std::optional<Descriptor> file_;
};

// Whether this user may write a file, or create files in a folder.
bool may_write(const Path& path);

}  // namespace telquel
