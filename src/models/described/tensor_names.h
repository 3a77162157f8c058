#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"

// Helpers for the messages that show a checkpoint's tensor names to the author of an architecture.json.

namespace telquel::described {

// Returns the `count` candidates closest to `name` by edit distance, quoted and separated by commas.
std::string nearest(std::string_view name, const std::vector<std::string_view>& candidates, size_t count);
std::string nearest_tensors(std::string_view name, const Checkpoint& checkpoint);

// Lists the tensors, merging those that differ only in their layer numbers into one line, as in
// "blocks.{0-2,5}.mix.weight [96, 1, 4] F32".
std::vector<std::string> list_by_layer_pattern(const Checkpoint& checkpoint);

}  // namespace telquel::described
