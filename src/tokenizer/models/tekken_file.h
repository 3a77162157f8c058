#pragma once

#include <string>

#include "tokenizer/models/tekken.h"
#include "tokenizer/models/vocabulary.h"

namespace telquel {

// The control tokens take the first ids, and the ranks follow them.
struct TekkenFile {
  TekkenFormat format;
  std::string pattern;
  Vocabulary controls;
  Vocabulary ranks;  // raw bytes; the first 256 are the single bytes
};

TekkenFile read_tekken_file(const Path& path);

}  // namespace telquel
