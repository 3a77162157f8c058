#pragma once

#include "checkpoint/checkpoint.h"

namespace telquel {

// Gives a config what it lacks and the tensors' names and shapes tell, for GPT-2, nanoGPT and the Llama
// family. It never supplies a value that they leave open, such as the number of heads.
void supply_from_shapes(const Checkpoint::Entries& entries, Config& config);

}  // namespace telquel
