#include "base/os/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <memory>
#include <new>
#include <random>
#include <system_error>
#include <tuple>

#include "base/encoding.h"
#include "base/error.h"
#include "base/os/input_observer.h"
#include "base/os/mapped_file.h"

namespace telquel {
namespace {

void write_all(int fd, const Path& path, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_with_errno("write", path);
    bytes.remove_prefix(written);
  }
}

std::string read_all(int fd, const Path& path, int64_t limit) {
  const auto check_size = [&](int64_t size) {
    if (size > limit)
      fail(ErrorCode::kBadFile, "{} is larger than the limit of {}", path.string(), format_bytes(limit));
  };
  struct stat status{};
  const bool is_regular = ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
  const int64_t expected = is_regular ? status.st_size - ::lseek(fd, 0, SEEK_CUR) : 0;
  check_size(expected);
  const std::optional<FileVersion> before = FileVersion::of(fd);
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  try {
    constexpr int64_t kParserPadding = 64;  // so that simdjson can take the string without a copy
    if (expected > 0) bytes.reserve(expected + kParserPadding);
    for (ssize_t count = 0; (count = ::read(fd, buffer.data(), buffer.size())) != 0;) {
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_with_errno("read", path);
      check_size(std::ssize(bytes) + count);
      bytes.append(buffer.data(), count);
    }
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::kOutOfMemory, "{} does not fit in memory: it has more than {}", path.string(),
         format_bytes(std::max(std::ssize(bytes), expected - 1)));
  }
  if (is_regular && FileVersion::of(fd) != before)
    fail(ErrorCode::kIo, "{} changed while it was being read; try again", path.string());
  return bytes;
}

// The temporary name is not derived from the destination's name, which may already have the maximum length.
// It is random because a process id is not unique when two containers share a folder.
Path temporary_beside(const Path& path) {
  std::random_device random;
  return path.parent_path() / fmt::format("telquel-{:08x}{:08x}.partial", random(), random());
}

// The temporary names of the OutputFiles that exist. A signal handler cannot take a lock, so whoever swaps a
// name out of its slot owns it. A command writes only a few files at a time.
std::array<std::atomic<Path*>, 16> unfinished_files;

// Returns the slot that now holds a copy of `temporary`, or null if none is free.
std::atomic<Path*>* list_as_unfinished(const Path& temporary) {
  auto copy = std::make_unique<Path>(temporary);
  for (std::atomic<Path*>& slot : unfinished_files) {
    if (Path* none = nullptr; !slot.compare_exchange_strong(none, copy.get())) continue;
    std::ignore = copy.release();
    return &slot;
  }
  return nullptr;
}

}  // namespace

void fail_with_errno(std::string_view action, const Path& path) {
  const int code = errno;
  fail(code == ENOENT ? ErrorCode::kNotFound : ErrorCode::kIo, "cannot {} {}: {}{}", action, path.string(),
       std::generic_category().message(code),
       code == ENOSPC || code == EDQUOT ? "; make room, and try again"
       : code == EMFILE                 ? "; raise `ulimit -n`"
                                        : "");
}

Descriptor::Descriptor(const Path& path, int flags)
    : path_(path), fd_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (fd_ < 0) fail_with_errno("open", path);
}

Descriptor::Descriptor(const Descriptor& folder, const std::string& name, int flags)
    : path_(folder.path_ / name), fd_(::openat(folder.fd_, name.c_str(), flags | O_CLOEXEC, 0600)) {
  if (fd_ < 0) fail_with_errno("open", path_);
}

Descriptor::~Descriptor() { ::close(fd_); }

void Descriptor::write(std::string_view bytes) const { write_all(fd_, path_, bytes); }

bool is_file(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

std::string read_file(const Path& path, int64_t limit) {
  // Opening /dev/stdin would fail if standard input is a socket or another user's pipe.
  const bool is_standard_input = path == "/dev/stdin";
  std::string bytes = is_standard_input ? read_standard_input(limit)
                                        : read_all(Descriptor(path, O_RDONLY).get(), path, limit);
  is_standard_input ? record_input(path, bytes) : observe_input(path, false, bytes);
  return bytes;
}

std::string read_standard_input(int64_t limit) { return read_all(STDIN_FILENO, "standard input", limit); }

std::string read_text_file(const Path& path, int64_t limit) {
  return decode_text(read_file(path, limit), path.string());
}

OutputFile::OutputFile(const Path& path) : path_(path) {
  struct stat status{};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) fail_with_errno("write", path);
  const auto is_stream = [&](int fd) {
    struct stat stream{};
    return exists && ::fstat(fd, &stream) == 0 && stream.st_dev == status.st_dev &&
           stream.st_ino == status.st_ino;
  };
  if (is_stream(STDOUT_FILENO) || is_stream(STDERR_FILENO)) {
    fd_ = ::fcntl(is_stream(STDOUT_FILENO) ? STDOUT_FILENO : STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
  } else if (exists && !S_ISREG(status.st_mode)) {
    fd_ = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    // rename(2) would replace a read-only file without complaint, so check for one here.
    if (exists && (status.st_mode & 0222) == 0)
      fail(ErrorCode::kIo, "{} is read-only; remove it, or choose another name", path.string());
    std::error_code error;
    if (Path target = std::filesystem::canonical(path, error); !error) path_ = std::move(target);
    temporary_ = temporary_beside(path_);
    const mode_t mode = exists ? status.st_mode & 0777 : 0666;
    fd_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd_ >= 0) listing_ = list_as_unfinished(temporary_);
    // Keep the old file's mode regardless of the umask. Failure is ignored, as some file systems have no
    // modes.
    if (fd_ >= 0 && exists) ::fchmod(fd_, mode);
  }
  if (fd_ < 0) fail_with_errno("write", path);
}

OutputFile::~OutputFile() {
  ::close(fd_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
  if (listing_ != nullptr) delete listing_->exchange(nullptr);
}

void OutputFile::write(std::string_view bytes) { write_all(fd_, path_, bytes); }

void OutputFile::seek(int64_t offset) {
  if (::lseek(fd_, offset, SEEK_SET) < 0) fail_with_errno("seek in", path_);
}

void OutputFile::commit() {
  if (temporary_.empty()) return;
  if (::fsync(fd_) != 0 || ::rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno("write", path_);
  temporary_.clear();
}

void OutputFile::remove_unfinished() {
  for (std::atomic<Path*>& slot : unfinished_files) {
    if (const Path* temporary = slot.exchange(nullptr)) ::unlink(temporary->c_str());
  }
}

void write_file(const Path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace telquel
