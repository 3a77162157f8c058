#include "base/os/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/os/huge_pages.h"
#include "base/os/input_observer.h"
#include "base/os/kernel_file.h"
#include "base/os/mapped_file.h"
#include "base/os/read_ahead.h"

namespace telquel {
namespace {

// madvise is only a hint, so a failure (on an old kernel, for example) is ignored.
void advise(std::span<const std::byte> bytes, int advice) {
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % ::sysconf(_SC_PAGESIZE);
  if (!bytes.empty()) ::madvise(const_cast<std::byte*>(bytes.data() - lead), bytes.size() + lead, advice);
}

size_t in_huge_pages(size_t size) { return (size + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes; }

// Like mmap, but the mapping starts on a huge page boundary and owns a whole number of huge pages. Only
// recent kernels would align it by themselves.
void* map_aligned(size_t size, int protection, int flags, int file) {
  const size_t owned = in_huge_pages(size);
  void* reserved =
      ::mmap(nullptr, owned + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) return MAP_FAILED;
  const size_t lead = -reinterpret_cast<uintptr_t>(reserved) % kHugePageBytes;
  std::byte* start = static_cast<std::byte*>(reserved) + lead;
  if (lead > 0) ::munmap(reserved, lead);
  ::munmap(start + owned, kHugePageBytes - lead);
  void* address = ::mmap(start, size, protection, flags | MAP_FIXED, file, 0);
  // This munmap succeeds, so errno still describes the failed mmap.
  if (address == MAP_FAILED) ::munmap(start, owned);
  return address;
}

}  // namespace

Mapping Mapping::anonymous(int64_t size) {
  if (size == 0) return {};
  void* address = map_aligned(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  if (address == MAP_FAILED) {
    fail(ErrorCode::kOutOfMemory, "cannot reserve {} of memory; lower the context or the batch size",
         format_bytes(size));
  }
  return Mapping({static_cast<std::byte*>(address), static_cast<size_t>(size)});
}

Mapping Mapping::zero_padded(std::string_view start, int64_t size) {
  if (size == 0) return {};
  void* address = map_aligned(size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  const size_t count = std::min<size_t>(start.size(), size);
  if (address == MAP_FAILED || ::mprotect(address, count, PROT_READ | PROT_WRITE) != 0)
    fail(ErrorCode::kOutOfMemory, "cannot reserve {} of address space; raise `ulimit -v`",
         format_bytes(size));
  start.copy(static_cast<char*>(address), count);
  return Mapping({static_cast<std::byte*>(address), static_cast<size_t>(size)});
}

Mapping Mapping::of_file(const Path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // opening a FIFO must not wait for a writer
  struct stat status{};
  const std::optional<FileVersion> version = FileVersion::of(file.get());
  if (!version || ::fstat(file.get(), &status) != 0) fail_with_errno("examine", path);
  if (!S_ISREG(status.st_mode)) fail(ErrorCode::kBadFile, "{} is not a regular file", path.string());
  observe_input(path, true, {reinterpret_cast<const char*>(&*version), sizeof(FileVersion)});
  if (version->size == 0) return {};
  void* address = map_aligned(version->size, PROT_READ, MAP_SHARED, file.get());
  if (address == MAP_FAILED) fail_with_errno("map", path);
  Mapping mapping({static_cast<std::byte*>(address), static_cast<size_t>(version->size)});
  mapping.file_ = std::make_shared<MappedFile>(path, *version, mapping.bytes_);
  return mapping;
}

Mapping::~Mapping() {
  // Unregister the range from the SIGBUS handler before its addresses can be reused.
  file_.reset();
  if (!bytes_.empty()) ::munmap(bytes_.data(), in_huge_pages(bytes_.size()));
}

void Mapping::require_unchanged() const {
  if (file_) file_->require_unchanged();
}

void Mapping::prefer_huge_pages() const { advise(bytes_, MADV_HUGEPAGE); }

void Mapping::read_around(bool enabled) const { advise(bytes_, enabled ? MADV_NORMAL : MADV_RANDOM); }

void populate_file_pages(std::span<const std::byte> bytes) {
  advise(bytes, MADV_HUGEPAGE);  // some file systems then read the range into huge pages
  advise(bytes, MADV_POPULATE_READ);
}

// madvise splits a mapping at the ends of the advised range, and a huge page cannot span a split. The range
// is therefore widened to huge page boundaries, or small tensors would never get a huge page.
void populate_huge_file_pages(std::span<const std::byte> bytes) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older C libraries lack
  if (bytes.empty()) return;
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % kHugePageBytes;
  const std::span widened(bytes.data() - lead, in_huge_pages(lead + bytes.size()));
  advise(widened, MADV_HUGEPAGE);
  advise(bytes, MADV_POPULATE_READ);
  advise(widened, kCollapse);
}

void release_file_pages(std::span<const std::byte> bytes) { advise(bytes, MADV_DONTNEED); }

// Only pages that lie wholly inside the range are evicted, as those at its ends are shared with other
// tensors.
void evict_file_pages(std::span<const std::byte> bytes) {
  const size_t page = ::sysconf(_SC_PAGESIZE);
  const size_t lead = -reinterpret_cast<uintptr_t>(bytes.data()) % page;
  if (bytes.size() < lead) return;
  bytes = bytes.subspan(lead, (bytes.size() - lead) / page * page);
  advise(bytes, MADV_PAGEOUT);
  advise(bytes, MADV_DONTNEED);
}

void pin_file_pages(std::span<const std::byte> bytes) { ::mlock(bytes.data(), bytes.size()); }

void fetch_file_pages(std::span<const std::byte> bytes) {
  // One MADV_WILLNEED reads no more than the device's read-ahead size, which is usually 128 KiB.
  constexpr size_t kRequest = 128 << 10;
  for (size_t at = 0; at < bytes.size(); at += kRequest)
    advise(bytes.subspan(at, std::min(kRequest, bytes.size() - at)), MADV_WILLNEED);
  advise(bytes, MADV_POPULATE_READ);
}

void start_reading(std::span<const std::byte> bytes) { advise(bytes, MADV_WILLNEED); }

MemoryUse memory_use() {
  int64_t total = 0;
  MemoryUse pages;
  open_kernel_file("/proc/self/statm") >> total >> pages.resident >> pages.shared;
  const int64_t page_size = ::sysconf(_SC_PAGESIZE);
  return {pages.resident * page_size, pages.shared * page_size};
}

}  // namespace telquel
