#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"

// What the author of a description needs to be told of a checkpoint.

namespace telquel::described {

// The `count` candidates that are spelt most like `name`, quoted, with commas between.
std::string nearest(std::string_view name, const std::vector<std::string_view>& candidates, size_t count);
std::string nearest_tensors(std::string_view name, const Checkpoint& checkpoint);

// A line for each tensor of each kind of layer, as in "blocks.{0-2,5}.mix.weight [96, 1, 4] F32".
std::vector<std::string> list_by_layer_pattern(const Checkpoint& checkpoint);

}  // namespace telquel::described
