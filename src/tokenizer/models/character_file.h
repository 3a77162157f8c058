#pragma once

#include "base/os/file.h"
#include "tokenizer/models/vocabulary.h"

namespace telquel {

// Reads nanoGPT's meta.pkl: a pickled dict whose "stoi" maps each character to its id.
Vocabulary read_character_file(const Path& path);

}  // namespace telquel
