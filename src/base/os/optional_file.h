#pragma once

#include "base/os/file.h"

namespace telquel {

// Whether an optional file of a model exists. Throws kBadFile if the name exists but is not a regular file.
// Reading a FIFO or a device might never end, and ignoring one, or a broken link, would silently select the
// default settings.
bool is_provided(const Path& path);

}  // namespace telquel
