#pragma once

#include <optional>

#include "base/os/file.h"

namespace telquel {

// An exclusive flock(2), which is also what Python's filelock takes. It ends with this object or with the
// process.
class FileLock {
 public:
  explicit FileLock(Path path) : path_(std::move(path)) {}

  // The last is for a file system without locks, and for a file that this user may neither read nor create.
  enum class Outcome { kLocked, kBusy, kUnsupported };

  // Creates the file if need be. As in huggingface_hub, its group may write it, whatever the umask.
  Outcome try_lock();

 private:
  Path path_;
  std::optional<Descriptor> file_;
};

// Whether this user may write a file, or create files in a folder.
bool may_write(const Path& path);

}  // namespace telquel
