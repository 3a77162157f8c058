#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

namespace telquel {

FileLock::Outcome FileLock::try_lock() {
  const int fd = file_.emplace(path_, O_RDWR | O_CREAT | O_NOFOLLOW).get();
  if (::flock(fd, LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK || errno == EINTR) return Outcome::kBusy;
    if (errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP) return Outcome::kUnsupported;
    fail_with_errno("lock", path_);
  }
  // Some holders delete the file as they leave, and a lock on a deleted file excludes nobody.
  struct stat status{};
  if (::fstat(fd, &status) != 0) fail_with_errno("lock", path_);
  return status.st_nlink > 0 ? Outcome::kLocked : Outcome::kBusy;
}

}  // namespace telquel
