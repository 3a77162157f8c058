#include "base/os/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <string>

#include "base/error.h"

namespace telquel {

PartialFile::PartialFile(const Path& path)
    : path_(path), file_(path, O_RDWR | O_CREAT | O_NOFOLLOW), size_(::lseek(file_.get(), 0, SEEK_END)) {
  if (size_ < 0) fail_with_errno("open", path_);
}

void PartialFile::replay(const std::function<void(std::string_view)>& sink) const {
  std::string buffer(std::min<int64_t>(size_, 1 << 20), '\0');
  for (int64_t at = 0; at < size_;) {
    const ssize_t count = ::pread(file_.get(), buffer.data(), std::min(std::ssize(buffer), size_ - at), at);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("read", path_);
    if (count == 0) fail(ErrorCode::kIo, "{} shrank while it was being read; try again", path_.string());
    sink(std::string_view(buffer).substr(0, count));
    at += count;
  }
}

void PartialFile::append(std::string_view bytes) {
  file_.write(bytes);
  size_ += std::ssize(bytes);
}

void PartialFile::clear() {
  if (::ftruncate(file_.get(), 0) != 0 || ::lseek(file_.get(), 0, SEEK_SET) != 0)
    fail_with_errno("write", path_);
  size_ = 0;
}

void PartialFile::commit(const Path& destination) {
  if (::fsync(file_.get()) != 0 || std::rename(path_.c_str(), destination.c_str()) != 0) {
    fail_with_errno("write", destination);
  }
}

}  // namespace telquel
