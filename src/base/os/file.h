#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace telquel {

using Path = std::filesystem::path;

// An open file descriptor, closed on destruction.
class Descriptor {
 public:
  // `flags` are open(2)'s. Throws kNotFound or kIo, naming the path.
  Descriptor(const Path& path, int flags);
  // Opens a file of the open `folder`, and creates it with mode 0600 if `flags` ask for that.
  Descriptor(const Descriptor& folder, const std::string& name, int flags);
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return fd_; }
  const Path& path() const { return path_; }
  void write(std::string_view bytes) const;

 private:
  Path path_;
  int fd_;
};

// Throws the Error for the current errno: "cannot <action> <path>: <reason>".
[[noreturn]] void fail_with_errno(std::string_view action, const Path& path);

// Unlike their std::filesystem namesakes, these never throw.
bool is_file(const Path& path);
bool is_folder(const Path& path);

inline constexpr int64_t kLargestTextFile = int64_t{1} << 30;

// Reads all of a file or a pipe. More than `limit` bytes is an error.
std::string read_file(const Path& path, int64_t limit = kLargestTextFile);
std::string read_standard_input(int64_t limit = kLargestTextFile);

// Reads a file that must be UTF-8 text: see decode_text().
std::string read_text_file(const Path& path, int64_t limit = kLargestTextFile);

// Writes a file atomically: the data goes to a temporary file beside the destination, which commit() renames.
// A pipe or a device, such as /dev/stdout, is written directly.
class OutputFile {
 public:
  explicit OutputFile(const Path& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);
  // Sets the position of the next write. This fails on a pipe.
  void seek(int64_t offset);
  void commit();

  // Deletes every temporary file, for a process that ends without running destructors. A signal handler may
  // call it.
  static void remove_unfinished();

 private:
  Path path_;
  Path temporary_;  // empty when writing directly, and after commit()
  int fd_ = -1;
  std::atomic<Path*>* listing_ = nullptr;  // where remove_unfinished() finds the temporary file
};

void write_file(const Path& path, std::string_view bytes);

}  // namespace telquel
