#include "base/os/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "telquel/error.h"

namespace telquel {
namespace {

bool may_access(const Path& path, int how) {
  return ::faccessat(AT_FDCWD, path.c_str(), how, AT_EACCESS) == 0;
}

}  // namespace

bool may_write(const Path& path) { return may_access(path, W_OK); }

FileLock::Outcome FileLock::try_lock() {
  // Another user's lock file can be locked through a read-only descriptor, except on NFS. An existing file is
  // opened without O_CREAT, which a folder with the sticky bit would refuse.
  const bool exists = is_file(path_);
  if (exists ? !may_access(path_, R_OK) && is_file(path_) : !may_write(path_.parent_path()))
    return Outcome::kUnsupported;
  const int access = !exists ? O_RDWR | O_CREAT : may_write(path_) ? O_RDWR : O_RDONLY;
  try {
    file_.emplace(path_, access | O_NOFOLLOW);
  } catch (const Error&) {
    // Another process may have created or deleted the file since the check above.
    if (is_file(path_) != exists) return Outcome::kBusy;
    throw;
  }
  const int fd = file_->get();
  ::fchmod(fd, 0664);  // fails harmlessly unless this user owns the file
  if (::flock(fd, LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK || errno == EINTR) return Outcome::kBusy;
    if (errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP || errno == EBADF)
      return Outcome::kUnsupported;
    fail_with_errno("lock", path_);
  }
  // Some programs delete the lock file when they release it, and a lock on a deleted file excludes nobody.
  struct stat status{};
  if (::fstat(fd, &status) != 0) fail_with_errno("lock", path_);
  return status.st_nlink > 0 ? Outcome::kLocked : Outcome::kBusy;
}

}  // namespace telquel
