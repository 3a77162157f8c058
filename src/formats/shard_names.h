#pragma once

#include <functional>
#include <vector>

#include "base/os/file.h"

// Shards are named STEM-00001-of-00003.EXTENSION, so a set of them can be read without its index.
namespace telquel {

// Every file of the set that `shard` belongs to, in order, whether it exists or not. For a file that is not
// named as a shard, that file alone. `exists` tells where the numbers start and end.
std::vector<Path> shard_set(const Path& shard, const std::function<bool(const Path&)>& exists = is_file);

// The first file of the set of shards in `folder` that is named as transformers or Mistral name theirs, or
// an empty path. Throws if there are two such sets of one kind.
Path find_unindexed_shards(const Path& folder);

}  // namespace telquel
