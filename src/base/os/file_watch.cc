#include "base/os/file_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.h"
#include "base/numbers.h"
#include "base/os/mapped_file.h"

namespace telquel {
namespace {

std::atomic<int> subscription_delay_ms;

}  // namespace

void FileWatch::subscribe_lazily() { subscription_delay_ms = 50; }

FileWatch::FileWatch(std::span<const Mapping> mappings)
    : subscription_due_(Clock::now() + std::chrono::milliseconds(subscription_delay_ms)) {
  for (const Mapping& mapping : mappings) {
    if (mapping.file() != nullptr) files_.push_back(mapping.file());
  }
  polled_.insert(files_.begin(), files_.end());
}

FileWatch::~FileWatch() {
  if (inotify_ >= 0) ::close(inotify_);
}

// A file that inotify cannot watch, for example because the user's limit on watches is reached, stays polled.
void FileWatch::subscribe() {
  subscription_due_ = Clock::time_point::max();
  inotify_ = ::inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  if (inotify_ < 0) return;
  for (const MappedFile* file : files_) {
    const int watch = ::inotify_add_watch(inotify_, file->location().c_str(), IN_MODIFY | IN_OPEN);
    if (watch < 0 || !file->is_at_location()) continue;
    by_watch_.emplace(watch, file);
    polled_.erase(file);
  }
}

void FileWatch::read_events() {
  // Events for a watched file carry no name, so they all have the same size.
  std::array<std::byte, 64 * sizeof(inotify_event)> buffer{};
  for (ssize_t size = 0; (size = ::read(inotify_, buffer.data(), buffer.size())) > 0;) {
    for (ssize_t at = 0; at < size; at += sizeof(inotify_event)) {
      const auto watch = load_unaligned<int>(&buffer[at + offsetof(inotify_event, wd)]);
      const auto mask = load_unaligned<uint32_t>(&buffer[at + offsetof(inotify_event, mask)]);
      if ((mask & IN_Q_OVERFLOW) != 0) polled_.insert(files_.begin(), files_.end());
      for (auto [entry, end] = by_watch_.equal_range(watch); entry != end; ++entry) {
        if ((mask & IN_MODIFY) != 0) entry->second->fail_as_changed();
        polled_.insert(entry->second);
      }
    }
  }
}

void FileWatch::check(bool all) {
  // A quick check is upgraded to a full check at least once a second. Full checks run more often if they are
  // cheap, up to a thousandth of the elapsed time.
  constexpr int kPausePerCost = 1000;
  constexpr Clock::duration kLongestPause = std::chrono::seconds(1);

  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  try {
    const Clock::time_point start = Clock::now();
    if (start >= subscription_due_) {
      subscribe();
      all = true;
    }
    if (inotify_ >= 0) read_events();
    if (!all && start < full_check_due_ && bus_errors_ == MappedFile::bus_errors()) {
      for (const MappedFile* file : polled_) file->require_unchanged();
      return;
    }
    bus_errors_ = MappedFile::bus_errors();
    for (const MappedFile* file : files_) file->require_unchanged();
    full_check_due_ = start + std::min(kPausePerCost * (Clock::now() - start), kLongestPause);
  } catch (const Error&) {
    failure_ = std::current_exception();
    throw;
  }
}

}  // namespace telquel
