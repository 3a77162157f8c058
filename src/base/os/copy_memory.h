#pragma once

#include "base/os/memory.h"

namespace telquel {

// Zeroed memory for a copy that stands in for part of a mapped file. Unlike Mapping::anonymous, it keeps its
// contents when its pages are released or evicted, so its readers need not know the difference.
Mapping allocate_like_file(int64_t size);

}  // namespace telquel
