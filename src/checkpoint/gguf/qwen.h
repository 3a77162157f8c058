#pragma once

#include "checkpoint/gguf/translation.h"

// The keys and tensor names of Qwen's hybrid models, from Qwen3-Next on.
namespace telquel::gguf {

void qwen3_5(Translation& t);
void qwen3_5_moe(Translation& t);  // and Qwen3-Next
void qwen4(Translation& t);

}  // namespace telquel::gguf
