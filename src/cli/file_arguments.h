#pragma once

#include <string>

#include "base/os/file.h"

namespace telquel::cli {

// For an input that is read more than once. A pipe is copied to a file that lasts as long as the program.
std::string rereadable(const std::string& path, int64_t limit);

}  // namespace telquel::cli
