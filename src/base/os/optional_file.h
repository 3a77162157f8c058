#pragma once

#include "base/os/file.h"

namespace telquel {

// Whether a model has a file that it may lack. Anything else under that name throws kBadFile: a FIFO or a
// device may never end, and to pass over it, or over a broken link, would silently bring in the defaults.
bool is_provided(const Path& path);

}  // namespace telquel
