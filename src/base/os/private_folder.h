#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/os/file.h"

namespace telquel {

// A folder of files that only this user can read or write. It sees only regular files that the user owns, and
// follows no symbolic link inside the folder. It stays valid if the folder is renamed or the process changes
// its working folder. All methods are thread-safe.
class PrivateFolder {
 public:
  struct File {
    std::string name;
    int64_t bytes;
    int64_t time;  // the modification time, in nanoseconds since 1970
  };

  // Opens the subfolder `name` of `parent`, and creates both with mode 0700 if they are missing. Throws if
  // another user owns either of them or can write to it.
  PrivateFolder(const Path& parent, const std::string& name);

  const Path& path() const { return folder_.path(); }

  std::optional<File> find(const std::string& name) const;
  std::vector<File> list() const;

  // Returns whether the file exists, has exactly the size of `bytes`, and has been read into them.
  bool read(const std::string& name, std::span<std::byte> bytes) const;
  // Writes a file with mode 0600 under a temporary name that starts with `name`, and then renames it. The
  // data is not flushed to the disk, so after a power cut the file may have the wrong contents.
  void write(const std::string& name, std::span<const std::byte> bytes, int64_t time) const;

  // These do nothing if they fail, since another process may have removed the file.
  void set_time(const std::string& name, int64_t time) const;
  void remove(const std::string& name) const;

 private:
  Descriptor folder_;
};

}  // namespace telquel
