#pragma once

#include <optional>
#include <vector>

#include "base/os/file.h"
#include "telquel/types.h"

// These functions find weights and tokenizers in the output folders of a training run
// (docs/guides/pytorch.md).
namespace telquel {

// Returns the weights file or shard index to load from `folder`, or an empty path if there is none. A GGUF
// model is chosen only if the folder has no other weights and no other GGUF model.
Path find_weights(const Path& folder);

// Whether a folder has both weights and their config.
bool is_checkpoint(const Path& folder);

// Returns the first of these folders that holds a checkpoint: `root`, root/final, the latest subfolder of
// `root`, root/checkpoints/final, and the latest subfolder of root/checkpoints. The last resort is a
// subfolder named "initial", which logs a warning because its weights are untrained.
std::optional<Path> find_checkpoint(const Path& root, const Reporter& reporter);

// The subfolders of `folder`, sorted by name. The list is empty if `folder` cannot be read.
std::vector<Path> child_folders(const Path& folder);

bool holds_tokenizer(const Path& folder);

}  // namespace telquel
