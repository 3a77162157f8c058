#include "hub/download.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/os/file_lock.h"
#include "base/os/partial_file.h"
#include "formats/gguf.h"
#include "hub/digest.h"

namespace telquel::hub {
namespace {

namespace fs = std::filesystem;

// Reports a download's progress, unless it has reached 100%. Only fetch_file() reports completion, after the
// hash is checked.
void report_unfinished(const Reporter& reporter, const RemoteFile& file, int64_t done) {
  if (reporter.progress && done >= 0 && done < file.size) reporter.progress(file.name, done, file.size);
}

void check_free_space(const Cache& cache, const Files& files) {
  int64_t needed = 0;
  for (const RemoteFile& file : files) {
    if (size_on_disk(cache.blob(file)) == file.size) continue;
    needed += file.size - std::clamp<int64_t>(size_on_disk(cache.partial_blob(file)), 0, file.size);
  }
  std::error_code error;
  const fs::space_info space = fs::space(cache.blob(files.front()).parent_path(), error);
  // Some network file systems report no size at all.
  if (error || space.capacity == 0 || space.available >= static_cast<uintmax_t>(needed)) return;
  fail(ErrorCode::kIo,
       "the download needs {} but {} has {} free; make room, or set HF_HUB_CACHE to a larger disk",
       format_bytes(needed), cache.root().string(), format_bytes(static_cast<int64_t>(space.available)));
}

// Blocks until `lock` is taken. Returns false if the file system has no locks, or if this user cannot take
// one.
bool wait_for_lock(const Downloader& job, const RemoteFile& file, FileLock& lock) {
  FileLock::Outcome outcome = lock.try_lock();
  if (outcome == FileLock::Outcome::kBusy)
    log_warning(job.reporter, fmt::format("waiting for another process that is downloading {}", file.name));
  for (; outcome == FileLock::Outcome::kBusy; outcome = lock.try_lock()) {
    report_unfinished(job.reporter, file, std::max<int64_t>(size_on_disk(job.cache.partial_blob(file)), 0));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return outcome == FileLock::Outcome::kLocked;
}

[[noreturn]] void fail_damaged(const RemoteFile& file, std::string_view hash) {
  fail(ErrorCode::kNetwork,
       "{} arrived damaged: its hash is {}, not the listed {}; try again, or check the proxy", file.name,
       hash, file.hash());
}

// Downloads the rest of `partial`, and returns the hash of the whole file.
std::string complete(const Downloader& job, const RemoteFile& file, PartialFile& partial) {
  Digest digest(file);
  report_unfinished(job.reporter, file, partial.size());
  partial.replay([&](std::string_view bytes) { digest.add(bytes); });
  job.client.read(job.commit, file, {.begin = partial.size(), .end = file.size}, [&](std::string_view bytes) {
    partial.append(bytes);
    digest.add(bytes);
    report_unfinished(job.reporter, file, partial.size());
  });
  return digest.finish();
}

// In a shared cache, the partial download may be writable only by another user. It is then removed, if the
// folder's permissions allow that.
bool make_writable(const Path& partial) {
  std::error_code ignored;
  return !is_file(partial) || may_write(partial) || fs::remove(partial, ignored);
}

void fetch_blob(const Downloader& job, const RemoteFile& file) {
  PartialFile partial(job.cache.partial_blob(file));
  if (partial.size() > file.size) partial.clear();
  const bool resumed = partial.size() > 0;
  std::string hash = complete(job, file, partial);
  if (hash != file.hash() && resumed) {
    log_warning(job.reporter,
                fmt::format("the unfinished copy of {} was damaged; starting again", file.name));
    partial.clear();
    hash = complete(job, file, partial);
  }
  if (hash != file.hash()) {
    std::error_code ignored;
    fs::remove(job.cache.partial_blob(file), ignored);
    fail_damaged(file, hash);
  }
  // On Lustre and some NFS mounts a lock excludes only processes on the same machine, so another machine may
  // have finished this file meanwhile.
  if (size_on_disk(job.cache.blob(file)) != file.size) partial.commit(job.cache.blob(file));
}

// Without a lock, another process may be writing the shared .incomplete file, so this downloads to a private
// temporary file. Such a download cannot be resumed.
void fetch_blob_without_lock(const Downloader& job, const RemoteFile& file) {
  OutputFile blob(job.cache.blob(file));
  Digest digest(file);
  int64_t done = 0;
  job.client.read(job.commit, file, {.begin = 0, .end = file.size}, [&](std::string_view bytes) {
    blob.write(bytes);
    digest.add(bytes);
    done += std::ssize(bytes);
    report_unfinished(job.reporter, file, done);
  });
  if (const std::string hash = digest.finish(); hash != file.hash()) fail_damaged(file, hash);
  blob.commit();
}

void fetch_file(const Downloader& job, const RemoteFile& file) {
  FileLock lock(job.cache.lock(file));
  const bool locked = wait_for_lock(job, file, lock);
  if (!job.cache.holds(job.commit, file)) {
    if (size_on_disk(job.cache.blob(file)) != file.size) {
      const Path partial = job.cache.partial_blob(file);
      locked&& make_writable(partial) ? fetch_blob(job, file) : fetch_blob_without_lock(job, file);
    }
    job.cache.link_into_snapshot(job.commit, file);
  }
  if (job.reporter.progress) job.reporter.progress(file.name, file.size, file.size);
}

// Downloads a file's header. A safetensors file starts with its header's length, as 8 little-endian bytes. A
// GGUF file states no length, so more is read until the header parses. An invalid header is not reported
// here, since the format's reader refuses it later.
std::string read_header(const Downloader& job, const RemoteFile& file) {
  constexpr int64_t kFirstGuess = 1 << 16;
  std::string bytes;
  const auto read_up_to = [&](int64_t end) {
    job.client.read(job.commit, file, {.begin = std::ssize(bytes), .end = std::min(end, file.size)},
                    [&](std::string_view piece) { bytes += piece; });
  };
  read_up_to(kFirstGuess);
  if (file.name.ends_with(".gguf")) {
    while (std::ssize(bytes) < file.size && ends_within_gguf_header(std::as_bytes(std::span(bytes))))
      read_up_to(std::ssize(bytes) + std::clamp<int64_t>(std::ssize(bytes), 1 << 20, 4 << 20));
    return bytes;
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), std::min(sizeof length, bytes.size()));
  if (length <= uint64_t{kLongestSafetensorsHeader}) read_up_to(static_cast<int64_t>(sizeof length + length));
  return bytes;
}

}  // namespace

void Downloader::fetch(const Files& files) const {
  for (const RemoteFile& file : files) client.check_entry(file);
  Files missing;
  std::ranges::copy_if(files, std::back_inserter(missing),
                       [&](const RemoteFile& file) { return !cache.holds(commit, file); });
  if (missing.empty()) return;
  cache.create_folders(commit);
  check_free_space(cache, missing);
  for (const RemoteFile& file : missing) fetch_file(*this, file);
}

std::map<std::string, RemoteWeights::Header> Downloader::fetch_headers(const Files& files) const {
  std::map<std::string, RemoteWeights::Header> headers;
  for (const RemoteFile& file : files) {
    client.check_entry(file);
    if (!cache.holds(commit, file)) headers[file.name] = {file.size, read_header(*this, file)};
  }
  return headers;
}

}  // namespace telquel::hub
