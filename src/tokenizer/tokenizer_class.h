#pragma once

#include "base/json/json.h"
#include "tokenizer/models/vocabulary.h"
#include "tokenizer/tokenizer_config.h"

// The behaviour that transformers' tokenizer classes, such as LlamaTokenizer, add to what a model's files
// say. A "pipeline" here has the layout of tokenizer.json, without the vocabulary and the merges.
namespace telquel {

// Adds the class's default special tokens, such as bos_token, if the files omit them and the vocabulary has
// them.
void apply_class_defaults(TokenizerConfig& config, const Vocabulary& vocabulary);

// The pipeline that the class builds around the vocab.json at `vocab`. Throws if the class is not known.
Json class_pipeline(const TokenizerConfig& config, const Path& vocab);

// Whether a vocabulary with no tokenizer_class could have been trained with GPT-2's pipeline.
bool suits_gpt2_pipeline(const Vocabulary& vocabulary);

// Applies the config's tokenizer class, add_prefix_space and legacy settings to `pipeline`, which was read
// from the tokenizer.json at `path`.
void apply_class_settings(const TokenizerConfig& config, const Path& path, Json& pipeline);

// Replaces the pre-tokenizer's split pattern with Mistral's, if the tokenizer.json has Mistral's vocabulary
// but another pattern, or if its config sets fix_mistral_regex. Returns whether it replaced the pattern.
bool mend_mistral_pattern(const TokenizerConfig& config, const Vocabulary& vocabulary, Json& pipeline);

// Whether the class puts its BOS token before a text, instead of what the file's post-processor would add.
bool always_adds_bos(const TokenizerConfig& config);

}  // namespace telquel
