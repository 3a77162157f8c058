#pragma once

#include <memory>
#include <string>

#include "tokenizer/models/tekken.h"
#include "tokenizer/models/vocabulary.h"

namespace telquel {

// The control tokens take the first ids. An ordinary token's id is its rank plus the number of control
// tokens.
struct TekkenFile {
  TekkenFormat format;
  std::string pattern;
  Vocabulary controls;
  Vocabulary ranks;  // the ordinary tokens as raw bytes, by rank; the first 256 are the single bytes
};

TekkenFile read_tekken_file(const Path& path);
std::unique_ptr<Tokenizer> make_tekken(TekkenFile file);

}  // namespace telquel
