#pragma once

#include <string>

#include "base/os/file.h"

namespace telquel::cli {

// Returns a path from which the input can be read more than once. A pipe can be read only once, so it is
// copied to an in-memory file that lasts until the program ends.
std::string rereadable(const std::string& path, int64_t limit);

}  // namespace telquel::cli
