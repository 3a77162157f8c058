#pragma once

#include <memory>

#include "tokenizer/gguf/stored_vocabulary.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_config.h"

// Each function rebuilds the original tokenizer for one value of tokenizer.ggml.model. `config` holds the
// settings that all of them share.
namespace telquel {

// "gpt2", which is byte-level BPE, and "gemma4", which is BPE over characters with byte fallback.
std::unique_ptr<Tokenizer> make_gguf_bpe(const StoredVocabulary& stored, TokenizerConfig config);

// "gpt2" with Mistral's vocabulary, as its tekken.json would load. Returns null unless the markers in the
// vocabulary and the chat template point to one version of Mistral's chat format.
std::unique_ptr<Tokenizer> make_gguf_tekken(const StoredVocabulary& stored);

// "llama", which is SentencePiece's BPE.
std::unique_ptr<Tokenizer> make_gguf_sentencepiece(const StoredVocabulary& stored, TokenizerConfig config,
                                                   const Reporter& reporter, bool force);

}  // namespace telquel
