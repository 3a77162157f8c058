#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/os/file.h"

namespace telquel {

// A file's identity (device and inode) and the attributes that a write changes (size and modification time).
// The status change time is left out, because chmod, a rename and a new hard link change it too.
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
// Reading a mapped page raises SIGBUS if the file has been truncated or has become unreadable. While this
// object exists, a signal handler then replaces the whole mapping with zeros, so that the reader can finish.
// Code that uses a result computed from the mapping must therefore call require_unchanged() first.
class MappedFile {
 public:
  MappedFile(const Path& path, const FileVersion& version, std::span<std::byte> bytes);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const Path& location() const { return location_; }
  // False once the file has been renamed, deleted or replaced. None of those changes the mapped bytes.
  bool is_at_location() const;
  // Returns a text that stands for the mapped bytes, even in another process or after a reboot: the file's
  // location, inode, size and times. It has the status change time, which a program cannot set back, and not
  // the device's number, which may differ after each mount. Throws kIo if the file has changed or moved.
  std::string identity() const;

  // Throws kIo if reading the mapping raised SIGBUS, or if the file is still at location() and has been
  // written.
  void require_unchanged() const;
  [[noreturn]] void fail_as_changed() const;

  // The number of SIGBUS signals handled so far, over all mappings.
  static int64_t bus_errors();

  struct Range;

 private:
  Path name_;
  // Absolute and with symbolic links resolved, so that it stays valid after a chdir or a change to a link.
  Path location_;
  FileVersion version_;
  Range* range_;
};

}  // namespace telquel
