#pragma once

#include <optional>

#include "chat/formats/python_constants.h"
#include "tokenizer/gguf/gguf_tokenizer.h"

namespace telquel {

// A GGUF file of DeepSeek V4 has no encoding_dsv4.py, but the converter gives it a chat template with the
// same passages. This recovers them, under the names that they have in that file, by rendering sample
// conversations. Returns nothing if the template does not write DeepSeek V4's format.
std::optional<PythonConstants> find_deepseek_passages(const GgufChat& chat);

}  // namespace telquel
