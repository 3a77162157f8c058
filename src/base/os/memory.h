#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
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
  // Read-only memory that holds `start` and then zeros. Only `start` counts against the system's memory, even
  // where overcommit is off.
  static Mapping zero_padded(std::string_view start, int64_t size);
  // Maps a whole file, read-only. The bytes change if the file is written; require_unchanged() detects that.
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

  // Asks for transparent huge pages. They cause fewer TLB misses, but commit memory 2 MiB at a time, so they
  // suit a range that fills from the front.
  void prefer_huge_pages() const;

  // For a mapped file, sets whether a page fault also reads the neighbouring pages. By default it does.
  void read_around(bool enabled) const;

 private:
  explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}
  std::span<std::byte> bytes_;
  std::shared_ptr<const MappedFile> file_;
};

// Reads part of a mapped file into memory, which is much faster than taking its page faults one by one.
void populate_file_pages(std::span<const std::byte> bytes);

// Removes part of a mapped file from this process's resident set. The pages are read again on the next
// access. Do not use it on private anonymous memory, whose contents would be lost.
void release_file_pages(std::span<const std::byte> bytes);

// Like release_file_pages(), but also drops the pages from the page cache. The kernel does that only for a
// user who owns the file or may write it.
void evict_file_pages(std::span<const std::byte> bytes);

// Keeps part of a mapped file in memory, if the limit on locked memory allows it.
void pin_file_pages(std::span<const std::byte> bytes);

// Like populate_file_pages(), but does not ask for huge pages. MADV_HUGEPAGE would split the kernel's mapping
// at the ends of the range, and a process can have only a limited number of mappings.
void fetch_file_pages(std::span<const std::byte> bytes);

struct MemoryUse {
  int64_t resident = 0;
  int64_t shared = 0;  // the part of `resident` that is backed by files
};
MemoryUse memory_use();

}  // namespace telquel
