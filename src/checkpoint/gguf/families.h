#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/translation.h"

namespace telquel::gguf {

// Fills in `translation` for the file's architecture, and returns what the model must allow for. Throws if
// the architecture is unknown.
Conversion translate_family(Translation& translation);

}  // namespace telquel::gguf
