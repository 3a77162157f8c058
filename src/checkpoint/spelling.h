#pragma once

#include <string>

#include "checkpoint/checkpoint.h"

namespace telquel {

// What the files would call a tensor that they lack, judging by how its neighbours were renamed. Failing
// that, `name` itself.
std::string spelling_in_files(std::string_view name, const Checkpoint::Entries& entries,
                              const Checkpoint::Renamer& renamer);

}  // namespace telquel
