#pragma once

#include "base/json/json.h"
#include "tokenizer/models/vocabulary.h"
#include "tokenizer/tokenizer_config.h"

// What the tokenizer classes of transformers add to a model's files. A pipeline has the layout of
// tokenizer.json, without the vocabulary and the merges.
namespace telquel {

// Names the tokens that the class has by default, if the files leave them out and the vocabulary has them.
void apply_class_defaults(TokenizerConfig& config, const Vocabulary& vocabulary);

// The pipeline that the class builds around the vocab.json at `vocab`. Throws if the class is not known.
Json class_pipeline(const TokenizerConfig& config, const Path& vocab);

// Whether a vocabulary that names no class could have been trained with GPT-2's pipeline.
bool suits_gpt2_pipeline(const Vocabulary& vocabulary);

// Changes the pipeline of the tokenizer.json at `path` as add_prefix_space and legacy ask.
void apply_class_settings(const TokenizerConfig& config, const Path& path, Json& pipeline);

// Gives Mistral's split pattern to a tokenizer.json that has Mistral's vocabulary with another pattern, or
// whose config asks for it. Returns whether it did.
bool mend_mistral_pattern(const TokenizerConfig& config, const Vocabulary& vocabulary, Json& pipeline);

// Whether the class puts its BOS token before a text, instead of what the file's post-processor would add.
bool always_adds_bos(const TokenizerConfig& config);

}  // namespace telquel
