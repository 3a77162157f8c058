#pragma once

#include "base/os/memory.h"

namespace telquel {

// Allocates zeroed memory for a copy of part of a mapped file. Unlike memory from Mapping::anonymous, it
// keeps its contents after release_file_pages() or evict_file_pages(), so callers can treat it like the file
// itself.
Mapping allocate_like_file(int64_t size);

}  // namespace telquel
