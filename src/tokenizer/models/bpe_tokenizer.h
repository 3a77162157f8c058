#pragma once

#include <memory>

#include "tokenizer/models/bpe_model.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_config.h"

namespace telquel {

// The pipeline of the `tokenizers` package. `spec` has the layout of tokenizer.json, and `config` adds to
// it. `config.add_bos` and `add_eos` put those tokens around whatever the post-processor adds.
std::unique_ptr<Tokenizer> make_bpe_tokenizer(BpeTables tables, const Component& spec,
                                              const TokenizerConfig& config, const Reporter& reporter);

}  // namespace telquel
