#pragma once

#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>

#include "base/os/private_folder.h"

namespace telquel {

using PageKey = std::array<unsigned char, 32>;  // a SHA-256 of all that decides a page's contents

// One page as it is stored: a header with the format's version, a checksum and the key, and then the page.
class PageEntry {
 public:
  explicit PageEntry(int64_t page_bytes);

  std::span<std::byte> page() const;
  std::span<std::byte> bytes() const { return {bytes_.get(), size_}; }

  // Writes the header, once the page is filled in.
  void seal(const PageKey& key) const;
  bool is_intact(const PageKey& key) const;

 private:
  size_t size_;
  std::unique_ptr<std::byte[]> bytes_;
};

// The files of the prefix cache on disk: one for each page, named after its key. A background thread writes
// them, and evicts the least recently used ones to stay within a size limit. A file's modification time is
// the time of its last use.
//
// Any number of processes may share the folder, with no lock. A file appears atomically and never changes,
// two writers of one key write the same rows, and a reader treats a file that has gone as a miss.
class PageFiles {
 public:
  // Throws if the folder cannot be created, or is not private.
  PageFiles(const Path& folder, int64_t most_bytes);
  // Waits until all that is queued has been written.
  ~PageFiles();
  PageFiles(const PageFiles&) = delete;
  PageFiles& operator=(const PageFiles&) = delete;

  bool contains(const PageKey& key) const;
  // Returns whether `entry` now holds the page. A file that is damaged, or is another page's, is removed.
  bool read(const PageKey& key, const PageEntry& entry) const;

  // These queue their work and return at once. `time` is in nanoseconds since 1970.
  void write(const PageKey& key, PageEntry entry, int64_t time);
  // Records a use of the page, and returns true, if it is on the disk or queued.
  bool touch(const PageKey& key, int64_t time);

  int64_t queued_bytes() const;
  // Waits until the queue is empty.
  void flush();
  // Returns the message of the first write that failed, or "".
  std::string failure() const;

 private:
  struct Job {
    PageKey key;
    int64_t time;
    std::optional<PageEntry> entry;  // absent if the job only records a use
  };

  void work();
  void carry_out(const Job& job);
  bool make_room(int64_t bytes, int64_t time);

  PrivateFolder folder_;
  int64_t most_bytes_;
  // How much the background thread may write before it measures the folder again.
  int64_t allowance_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;  // the first stays here while it is carried out
  std::set<PageKey> queued_;
  int64_t queued_bytes_ = 0;
  std::string failure_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace telquel
