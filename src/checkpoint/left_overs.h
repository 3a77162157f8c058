#pragma once

#include <optional>

#include "checkpoint/checkpoint.h"

// A tensor that the model does not take usually means that the config describes another model.
namespace telquel {

// Call this before building a model. If a tensor shows that the checkpoint is in an unsupported format, it
// throws an error that names the format.
void refuse_other_formats(const Checkpoint& checkpoint);

// Call this after building a model. It skips the unused tensors that are known to be harmless, and records a
// Checkpoint::doubt for the others. `kept_layers` is set if the user asked to run only that many layers, and
// the tensors of later layers are then harmless.
void account_for_left_overs(Checkpoint& checkpoint, std::optional<int64_t> kept_layers);

}  // namespace telquel
