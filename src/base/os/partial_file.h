#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/os/file.h"

namespace telquel {

// A file that may be written over several runs, such as a resumable download. Unlike an OutputFile, it is
// kept if it is never committed.
class PartialFile {
 public:
  // Opens the file at its end, or creates it.
  explicit PartialFile(const Path& path);

  int64_t size() const { return size_; }

  // Passes what the file holds to `sink`, piece by piece.
  void replay(const std::function<void(std::string_view)>& sink) const;
  void append(std::string_view bytes);
  void clear();

  // Flushes the file to the disk, then renames it.
  void commit(const Path& destination);

 private:
  Path path_;
  Descriptor file_;
  int64_t size_;
};

}  // namespace telquel
