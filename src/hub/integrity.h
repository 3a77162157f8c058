#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/os/file.h"

namespace telquel::hub {

// How the files of a cached model compare with the hashes that the hub gave for them.
struct Integrity {
  struct Difference {
    std::string name;         // the file's name in the model's folder
    bool is_weights = false;  // false for a config or a tokenizer, which may have been edited on purpose
    std::string message;      // one line, which names the file and says how to fetch it again
  };

  std::vector<std::string> intact;
  std::vector<Difference> differing;
  std::vector<std::string> unchecked;  // files that the model uses, but for which the cache has no hash
};

// Hashes every file that `model` is read from. `model` is a folder, a weights file or a shard index, such as
// Checkpoint::path(). The expected hash comes from the cached listing, or else from the name of the file's
// blob, so the network is not used. Returns nullopt, without reading any weights, if none of the files is in
// a hub cache or links into one.
std::optional<Integrity> check_cached_files(const Path& model);

}  // namespace telquel::hub
