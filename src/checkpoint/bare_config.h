#pragma once

#include "checkpoint/checkpoint.h"

namespace telquel {

// Fills in the missing config keys that can be inferred from the tensors' names and shapes, for GPT-2,
// nanoGPT and the Llama family. It never guesses a value that the shapes do not determine, such as the number
// of heads.
void supply_from_shapes(const Checkpoint::Entries& entries, Config& config);

}  // namespace telquel
