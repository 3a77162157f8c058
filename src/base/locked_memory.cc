#include "base/locked_memory.h"

#include <sys/mman.h>

#include <cerrno>

namespace telquel {

// The limit does not bind a privileged process, so the system is asked, with pages that are never touched.
bool may_lock_memory(int64_t bytes) {
  void* probe = ::mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (probe == MAP_FAILED) return true;
  const bool refused = ::mlock2(probe, bytes, MLOCK_ONFAULT) != 0 && (errno == ENOMEM || errno == EPERM);
  ::munmap(probe, bytes);
  return !refused;
}

}  // namespace telquel
