#pragma once

#include <optional>

#include "checkpoint/checkpoint.h"

// A tensor that the model does not take usually means that the config describes another model.
namespace telquel {

// Before a model is built: throws for tensors that mark a format that is not read, naming the format.
void refuse_other_formats(const Checkpoint& checkpoint);

// After it is built: skips the left-over tensors that are known to be harmless, and doubts the others. The
// user has asked for no more than the first `kept_layers`, if that is set.
void account_for_left_overs(Checkpoint& checkpoint, std::optional<int64_t> kept_layers);

}  // namespace telquel
