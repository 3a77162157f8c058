#include "base/os/copy_memory.h"

#include <sys/mman.h>

#include "base/error.h"

namespace telquel {

Mapping allocate_like_file(int64_t size) {
  Mapping mapping = Mapping::anonymous(size);
  constexpr int kFlags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
  if (size > 0 && ::mmap(mapping.data(), size, PROT_READ | PROT_WRITE, kFlags, -1, 0) == MAP_FAILED)
    fail(ErrorCode::kOutOfMemory, "cannot reserve {} of memory for a copy of weights", format_bytes(size));
  return mapping;
}

}  // namespace telquel
