#pragma once

#include <memory>

#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_config.h"

namespace telquel {

// Loads a tokenizer.model with the SentencePiece library. `config` supplies added tokens and settings.
std::unique_ptr<Tokenizer> load_sentencepiece(const Path& path, const TokenizerConfig& config);

}  // namespace telquel
