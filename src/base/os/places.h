#pragma once

#include "base/os/file.h"

namespace telquel {

// With a leading ~ or ~user replaced by that home folder, if there is one.
Path expand_home(const Path& path);

// Absolute, with links followed as far as they exist. Never throws.
Path resolve(const Path& path);

// The folder of the running program.
Path program_folder();

}  // namespace telquel
