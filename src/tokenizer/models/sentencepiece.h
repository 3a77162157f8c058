#pragma once

#include <memory>

#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_config.h"

namespace telquel {

// A tokenizer.model, which the SentencePiece library encodes with. `config` adds to it.
std::unique_ptr<Tokenizer> load_sentencepiece(const Path& path, const TokenizerConfig& config);

}  // namespace telquel
