#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/os/file.h"

namespace telquel::hub {

// How the files of a cached model compare with the hashes that the hub gave for them.
struct Integrity {
  struct Difference {
    std::string name;         // in the model's folder
    bool is_weights = false;  // if not, it is a config or a tokenizer, which people also edit on purpose
    std::string message;      // one line, which names the file and says how to fetch it again
  };

  std::vector<std::string> intact;
  std::vector<Difference> differing;
  std::vector<std::string> unchecked;  // in use, but the cache holds no hash for them
};

// Hashes every file that `model` is read from. `model` is a folder, a weights file or a shard index, such as
// Checkpoint::path(). The right hash is the one in the cached listing, or else the name of the file's blob,
// so no request is made. Gives nothing, and reads no weights, unless one of the files lies in a hub cache or
// links into one.
std::optional<Integrity> check_cached_files(const Path& model);

}  // namespace telquel::hub
