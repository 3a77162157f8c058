#include "cache/page_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <exception>
#include <string_view>
#include <utility>
#include <vector>

#include "base/os/interrupt.h"

namespace telquel {
namespace {

// A reader compares all of these bytes with the header that it expects, so nothing in a file is parsed.
struct EntryHeader {
  std::array<char, 8> magic{'t', 'e', 'l', 'q', 'u', 'e', 'l', 'P'};
  uint32_t version = 1;
  uint32_t checksum;  // the page's CRC-32
  PageKey key;
};
static_assert(sizeof(EntryHeader) == 48);

uint32_t crc_of(std::span<const std::byte> bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// A name is the key in hexadecimal, and then the CRC-32 of those digits. That tells our files from any others
// by name alone, even if a file is empty or damaged.
std::string name_with_digits(std::string_view digits) {
  return fmt::format("{}-{:08x}.page", digits, crc_of(std::as_bytes(std::span(digits))));
}

std::string entry_name(const PageKey& key) {
  return name_with_digits(fmt::format("{:02x}", fmt::join(key, "")));
}

// Whether the name is that of an entry, or of the temporary file of an entry that was never finished.
bool is_entry_name(std::string_view name) {
  const std::string whole = name_with_digits(name.substr(0, 2 * sizeof(PageKey)));
  return name == whole || (name.starts_with(whole) && name.ends_with(".partial"));
}

}  // namespace

PageEntry::PageEntry(int64_t page_bytes)
    : size_(sizeof(EntryHeader) + page_bytes), bytes_(std::make_unique_for_overwrite<std::byte[]>(size_)) {}

std::span<std::byte> PageEntry::page() const { return bytes().subspan(sizeof(EntryHeader)); }

void PageEntry::seal(const PageKey& key) const {
  const EntryHeader header{.checksum = crc_of(page()), .key = key};
  std::memcpy(bytes_.get(), &header, sizeof header);
}

bool PageEntry::is_intact(const PageKey& key) const {
  const EntryHeader header{.checksum = crc_of(page()), .key = key};
  return std::memcmp(bytes_.get(), &header, sizeof header) == 0;
}

PageFiles::PageFiles(const Path& folder, int64_t most_bytes)
    : folder_(folder, "telquel-pages"), most_bytes_(most_bytes) {
  const TerminalSignalsBlocked for_new_threads;
  thread_ = std::thread([this] { work(); });
}

PageFiles::~PageFiles() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  changed_.notify_all();
  thread_.join();
}

bool PageFiles::contains(const PageKey& key) const { return folder_.find(entry_name(key)).has_value(); }

bool PageFiles::read(const PageKey& key, const PageEntry& entry) const {
  const std::string name = entry_name(key);
  const bool was_read = folder_.read(name, entry.bytes());
  if (was_read && entry.is_intact(key)) return true;
  // A sound entry can be unreadable for a while, as when the process has too many open files.
  const std::optional<PrivateFolder::File> file = folder_.find(name);
  if (was_read || (file && file->bytes != std::ssize(entry.bytes()))) folder_.remove(name);
  return false;
}

void PageFiles::write(const PageKey& key, PageEntry entry, int64_t time) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back({key, time, std::move(entry)});
  queued_bytes_ += std::ssize(jobs_.back().entry->bytes());
  queued_.insert(key);
  changed_.notify_all();
}

bool PageFiles::touch(const PageKey& key, int64_t time) {
  const std::lock_guard lock(mutex_);
  if (!queued_.contains(key) && !contains(key)) return false;
  jobs_.push_back({key, time});
  changed_.notify_all();
  return true;
}

int64_t PageFiles::queued_bytes() const {
  const std::lock_guard lock(mutex_);
  return queued_bytes_;
}

void PageFiles::flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return jobs_.empty(); });
}

std::string PageFiles::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void PageFiles::work() {
  for (std::unique_lock lock(mutex_);; changed_.notify_all()) {
    changed_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const Job& job = jobs_.front();
    lock.unlock();
    std::string failure;
    try {
      carry_out(job);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    if (failure_.empty()) failure_ = std::move(failure);
    if (job.entry) {
      queued_bytes_ -= std::ssize(job.entry->bytes());
      queued_.erase(job.key);
    }
    jobs_.pop_front();
  }
}

void PageFiles::carry_out(const Job& job) {
  const std::string name = entry_name(job.key);
  if (const std::optional<PrivateFolder::File> file = folder_.find(name)) {
    if (file->time < job.time) folder_.set_time(name, job.time);
  } else if (job.entry && make_room(std::ssize(job.entry->bytes()), job.time)) {
    job.entry->seal(job.key);
    folder_.write(name, job.entry->bytes(), job.time);
  }
}

// Returns whether there is room for a new entry, after evicting only entries that were last used before its
// `time`. Measuring the folder is slow, so each measurement allows up to a sixteenth of the limit to be
// written. That is also how far each further process that shares the folder can take it over the limit.
bool PageFiles::make_room(int64_t bytes, int64_t time) {
  if (bytes > most_bytes_) return false;
  if (bytes > allowance_) {
    std::vector<PrivateFolder::File> files = folder_.list();
    std::erase_if(files, [](const PrivateFolder::File& file) { return !is_entry_name(file.name); });
    const int64_t now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    int64_t room = most_bytes_;
    for (PrivateFolder::File& file : files) {
      room -= file.bytes;
      if (file.time > now) file.time = 0;  // after the clock is set back, it would otherwise never be evicted
    }
    std::ranges::sort(files, {}, &PrivateFolder::File::time);
    const int64_t wanted = std::max(bytes, most_bytes_ / 16);
    for (const PrivateFolder::File& file : files) {
      if (room >= wanted || (room >= 0 && file.time >= time)) break;
      folder_.remove(file.name);
      room += file.bytes;
    }
    allowance_ = std::min(room, wanted);
  }
  if (bytes > allowance_) return false;
  allowance_ -= bytes;
  return true;
}

}  // namespace telquel
