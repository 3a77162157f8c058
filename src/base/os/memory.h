#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "base/os/file.h"

namespace telquel {

class MappedFile;

// A range of address space, unmapped on destruction.
class Mapping {
 public:
  Mapping() = default;
  // Zeroed memory that costs nothing until it is touched.
  static Mapping anonymous(int64_t size);
  // A whole file, read-only. Its bytes change if the file is written, so see require_unchanged().
  static Mapping of_file(const Path& path);

  Mapping(Mapping&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})), file_(std::move(other.file_)) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(file_, other.file_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return bytes_.data(); }
  int64_t size() const { return std::ssize(bytes_); }

  // Null for anonymous memory, and for an empty file.
  const MappedFile* file() const { return file_.get(); }
  // Call between reading a file's bytes and using the result. Throws kIo if the file has been written.
  void require_unchanged() const;

  // Fewer TLB misses, but memory is committed 2 MiB at a time: for ranges that fill from the front.
  void prefer_huge_pages() const;

  // For a file: whether touching a page reads its neighbours in too, as it does at first.
  void read_around(bool enabled) const;

 private:
  explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}
  std::span<std::byte> bytes_;
  std::shared_ptr<const MappedFile> file_;
};

// Reads part of a mapped file in, which is much quicker than taking its page faults one by one.
void populate_file_pages(std::span<const std::byte> bytes);

// Takes part of a mapped file out of this process's resident set. Its contents are unchanged, but those
// of private memory would be lost.
void release_file_pages(std::span<const std::byte> bytes);

// The same, and out of the page cache too, if this user may do that: the file's owner and writers may.
void evict_file_pages(std::span<const std::byte> bytes);

// Keeps part of a mapped file in memory, if the limit on locked memory allows it.
void pin_file_pages(std::span<const std::byte> bytes);

// Reads part of a mapped file in without marking the range, as a process can have only so many marks.
void fetch_file_pages(std::span<const std::byte> bytes);

struct MemoryUse {
  int64_t resident = 0;
  int64_t shared = 0;  // the part of `resident` that is backed by files
};
MemoryUse memory_use();

}  // namespace telquel
