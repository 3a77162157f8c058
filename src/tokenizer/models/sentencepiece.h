#pragma once

#include <memory>
#include <string>

#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_config.h"

namespace telquel {

// Loads a tokenizer.model with the SentencePiece library. `config` supplies added tokens and settings.
std::unique_ptr<Tokenizer> load_sentencepiece(const Path& path, const TokenizerConfig& config);

// The same for the bytes of a tokenizer.model. `path` is only for error messages.
std::unique_ptr<Tokenizer> make_sentencepiece(const std::string& model, const Path& path,
                                              const TokenizerConfig& config);

}  // namespace telquel
