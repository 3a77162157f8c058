#pragma once

#include <deque>

#include "base/os/file.h"

namespace telquel {

// A new, private folder in the system's temporary folder, removed with its contents on destruction.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const Path& path() const { return path_; }

  // Adds a sparse file of `size` bytes that holds `start` and then zeros. It could be mistaken for a complete
  // file, so it is unlinked, and `name` is only a symbolic link to its descriptor. Even a process that is
  // killed then leaves no such file behind.
  void add_stand_in(const Path& name, std::string_view start, int64_t size);

 private:
  Path path_;
  std::deque<Descriptor> stand_ins_;
};

}  // namespace telquel
