#pragma once

#include <optional>
#include <vector>

#include "base/os/file.h"
#include "telquel/types.h"

// Finding things in the folders that a training run leaves behind (docs/guides/pytorch.md).
namespace telquel {

// The weights file or shard index that `folder` is read from; empty if it has none.
Path find_weights(const Path& folder);

// Whether a folder has both weights and their config.
bool is_checkpoint(const Path& folder);

// The first checkpoint among `root` itself, final/, its latest child, the same two under checkpoints/, and
// initial/, which gets a warning.
std::optional<Path> find_checkpoint(const Path& root, const Reporter& reporter);

// The folders in `folder`, by name; none if it cannot be listed.
std::vector<Path> child_folders(const Path& folder);

bool holds_tokenizer(const Path& folder);

}  // namespace telquel
