#pragma once

#include "base/os/file.h"

namespace telquel {

// Replaces a leading ~ or ~user with that user's home folder. The path is unchanged if there is no such
// folder.
Path expand_home(const Path& path);

// Makes a path absolute, and resolves the symbolic links in the part of it that exists. Never throws.
Path resolve(const Path& path);

// The folder of the running program.
Path program_folder();

}  // namespace telquel
