#include "base/os/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <csignal>

#include "base/error.h"
#include "base/os/places.h"

namespace telquel {

// The address range of one mapped file. The SIGBUS handler searches these and cannot take a lock, so they
// form a linked list that only grows. Free entries are reused.
struct MappedFile::Range {
  std::atomic<bool> taken = true;
  std::atomic<std::byte*> start = nullptr;
  std::atomic<size_t> size = 0;
  std::atomic<bool> lost = false;
  Range* next = nullptr;
};

namespace {

std::atomic<MappedFile::Range*> mapped_ranges;
std::atomic<int64_t> bus_error_count;
struct sigaction earlier_bus_action;

bool replace_with_zeros(const std::byte* address) {
  for (MappedFile::Range* range = mapped_ranges; range != nullptr; range = range->next) {
    std::byte* start = range->start;
    const size_t size = range->size;
    if (start == nullptr || start != range->start || address < start || address >= start + size) continue;
    range->lost = true;
    ++bus_error_count;
    return ::mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) !=
           MAP_FAILED;
  }
  return false;
}

// A SIGBUS outside the mapped files belongs to the host program, so it is passed to the previous handler.
void on_bus_error(int signal, siginfo_t* info, void* context) {
  const int saved = errno;
  const bool mended = info->si_code > 0 && replace_with_zeros(static_cast<const std::byte*>(info->si_addr));
  errno = saved;
  if (mended) return;
  if (earlier_bus_action.sa_handler == SIG_DFL || earlier_bus_action.sa_handler == SIG_IGN) {
    ::sigaction(SIGBUS, &earlier_bus_action, nullptr);
    ::raise(SIGBUS);
  } else if ((earlier_bus_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_bus_action.sa_sigaction(signal, info, context);
  } else {
    earlier_bus_action.sa_handler(signal);
  }
}

MappedFile::Range* take_range() {
  [[maybe_unused]] static const int kInstalled = [] {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return ::sigaction(SIGBUS, &action, &earlier_bus_action);
  }();
  for (MappedFile::Range* range = mapped_ranges; range != nullptr; range = range->next) {
    if (!range->taken && !range->taken.exchange(true)) return range;
  }
  auto* range = new MappedFile::Range{.next = mapped_ranges};
  while (!mapped_ranges.compare_exchange_weak(range->next, range)) {
  }
  return range;
}

FileVersion version_in(const struct stat& status) {
  return {status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

}  // namespace

std::optional<FileVersion> FileVersion::of(int descriptor) {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 ? std::optional(version_in(status)) : std::nullopt;
}

std::optional<FileVersion> FileVersion::of(const Path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(version_in(status)) : std::nullopt;
}

MappedFile::MappedFile(const Path& path, const FileVersion& version, std::span<std::byte> bytes)
    : name_(path.filename()), location_(resolve(path)), version_(version), range_(take_range()) {
  range_->lost = false;
  range_->size = bytes.size();
  range_->start = bytes.data();
}

MappedFile::~MappedFile() {
  range_->start = nullptr;
  range_->taken = false;
}

bool MappedFile::is_at_location() const {
  const std::optional<FileVersion> now = FileVersion::of(location_);
  return now && now->is_same_file(version_);
}

std::string MappedFile::identity() const {
  struct stat status{};
  if (::stat(location_.c_str(), &status) != 0 || version_in(status) != version_)
    fail(ErrorCode::kIo, "{} changed while it was being opened; try again", name_.string());
  return fmt::format("{} {} {} {}.{} {}.{}", location_.string(), status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

void MappedFile::require_unchanged() const {
  const std::optional<FileVersion> now = FileVersion::of(location_);
  if (now && now->is_same_file(version_) && *now != version_) fail_as_changed();
  if (!range_->lost) return;
  fail(ErrorCode::kIo,
       "{} was cut short or became unreadable while in use; check the file, and load it again",
       name_.string());
}

// The message omits the file's folder, because `telquel serve` may send it to clients.
void MappedFile::fail_as_changed() const {
  fail(ErrorCode::kIo,
       "{} was rewritten while in use; load it again, and next time write a new file and rename it over the "
       "old one",
       name_.string());
}

int64_t MappedFile::bus_errors() { return bus_error_count; }

}  // namespace telquel
