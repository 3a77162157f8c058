#pragma once

#include "checkpoint/checkpoint.h"
#include "models/graph.h"
#include "program/program.h"

namespace telquel {

// The forward pass of the architecture that the checkpoint's config names.
Program build_program(Checkpoint& checkpoint, BuildOptions options = {});

void deepseek_v4(const Graph& g, const Config& config);
void gpt2(const Graph& g, const Config& config);
void llama(const Graph& g, const Config& config);

}  // namespace telquel
