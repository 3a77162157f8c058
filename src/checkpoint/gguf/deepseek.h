#pragma once

#include "checkpoint/gguf/translation.h"

namespace telquel::gguf {

// Reads the keys and tensor names of DeepSeek V4.
void deepseek_v4(Translation& t);

}  // namespace telquel::gguf
