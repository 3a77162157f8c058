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

// Returns the first checkpoint among: `root` itself; root/final; the latest subfolder of `root`; the same two
// under root/checkpoints; and initial/ in either place, which is untrained and logs a warning.
std::optional<Path> find_checkpoint(const Path& root, const Reporter& reporter);

// The subfolders of `folder`, sorted by name. The list is empty if `folder` cannot be read.
std::vector<Path> child_folders(const Path& folder);

bool holds_tokenizer(const Path& folder);

}  // namespace telquel
