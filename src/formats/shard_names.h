#pragma once

#include <functional>
#include <vector>

#include "base/os/file.h"

// Shards are named STEM-00001-of-00003.EXTENSION, so a set of them can be read without its index.
namespace telquel {

// Returns every file of the set that `shard` belongs to, in order, whether it exists or not. A file that is
// not named like a shard is returned alone. `exists` is used to find whether the numbering starts at 0 or 1.
std::vector<Path> shard_set(const Path& shard, const std::function<bool(const Path&)>& exists = is_file);

// Finds shards in `folder` that have transformers' or Mistral's usual names, and returns the first of the
// set, or an empty path. Throws if two different sets follow the same naming pattern.
Path find_unindexed_shards(const Path& folder);

}  // namespace telquel
