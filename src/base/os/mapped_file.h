#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/os/file.h"

namespace telquel {

// Which file a name stands for, and the marks that a write leaves on it. The status change time is left out,
// because chmod, a rename and a new hard link move it too.
struct FileVersion {
  uint64_t device, inode;
  int64_t size, modified_seconds, modified_nanoseconds;

  static std::optional<FileVersion> of(int descriptor);
  static std::optional<FileVersion> of(const Path& path);

  bool is_same_file(const FileVersion& other) const { return device == other.device && inode == other.inode; }
  bool operator==(const FileVersion&) const = default;
};

// The file behind a Mapping, as it was when it was mapped. It holds no descriptor.
//
// Reading a page that the file has lost raises SIGBUS. While this exists, a handler then puts zeros in the
// place of the whole mapping, so that the reader can finish. Whoever uses a result that was computed from the
// mapping must therefore call require_unchanged() first.
class MappedFile {
 public:
  MappedFile(const Path& path, const FileVersion& version, std::span<std::byte> bytes);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const Path& location() const { return location_; }
  // False once the file has been renamed, deleted or replaced. None of those changes the mapped bytes.
  bool is_at_location() const;

  // Throws kIo if a page was lost, or if the file at location() is this one and has been written.
  void require_unchanged() const;
  [[noreturn]] void fail_as_changed() const;

  // Grows whenever any mapping loses a page.
  static int64_t bus_errors();

  struct Range;

 private:
  Path name_;
  Path location_;  // absolute and without links, so that neither chdir nor a redirected link loses the file
  FileVersion version_;
  Range* range_;
};

}  // namespace telquel
