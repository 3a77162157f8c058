#pragma once

#include <memory>

#include "tokenizer/models/bpe_model.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_config.h"

namespace telquel {

// Builds a tokenizer with the pipeline of Hugging Face's `tokenizers` package. `spec` has the layout of
// tokenizer.json, and `config` supplies further tokens and settings. `config.add_bos` and `add_eos` put BOS
// before and EOS after any tokens that the post-processor adds.
std::unique_ptr<Tokenizer> make_bpe_tokenizer(BpeTables tables, const JsonCursor& spec,
                                              const TokenizerConfig& config, const Reporter& reporter);

}  // namespace telquel
