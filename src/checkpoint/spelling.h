#pragma once

#include <string>

#include "checkpoint/checkpoint.h"

namespace telquel {

// For an error message, guesses the name that a missing tensor would have had in the files, from how similar
// tensors were renamed. Returns `name` itself if there is no good guess.
std::string spelling_in_files(std::string_view name, const Checkpoint::Entries& entries,
                              const Checkpoint::Renamer& renamer);

}  // namespace telquel
