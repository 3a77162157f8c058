#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "telquel/options.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// The settings of a model's generation_config.json, under transformers' names. Each default has no effect.
// docs/reference/generation.md lists the file's other keys, which are either refused or ignored.
struct GenerationConfig {
  // `bias` is added to the logit of the last of `ids`, whenever the text so far ends with the other ids.
  struct SequenceBias {
    std::vector<TokenId> ids;
    float bias;
  };
  struct LengthDecay {
    int64_t start;  // in tokens of the reply
    double factor;
  };

  // Masks and biases, in the order in which they apply.
  std::vector<SequenceBias> sequence_bias;
  double encoder_repetition_penalty = 1;  // for a decoder, the "encoder's input" is the prompt
  double repetition_penalty = 1;
  int64_t repetition_window = -1;  // in tokens, or -1 for all; only a GGUF file gives one
  int64_t no_repeat_ngram_size = 0;
  int64_t encoder_no_repeat_ngram_size = 0;
  std::vector<SequenceBias> bad_words;  // each with a bias of -infinity
  int64_t min_length = 0;
  int64_t min_new_tokens = 0;
  std::vector<TokenId> forced_bos, forced_eos;
  std::optional<LengthDecay> length_decay;
  std::vector<TokenId> suppress_tokens, begin_suppress_tokens;

  // Sampling. The filters are in the order in which they apply.
  bool do_sample = false;
  double temperature = 1;
  double top_h = 0;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  double typical_p = 1;
  double epsilon_cutoff = 0;
  double eta_cutoff = 0;

  // Stop rules.
  std::vector<TokenId> configured_eos;  // eos_token_id
  std::vector<TokenId> eos;             // configured_eos, followed by the tokenizer's own EOS token
  std::optional<int64_t> max_new_tokens, max_length;
  std::optional<double> max_time;  // seconds
  std::vector<std::string> stop_strings;

  // Returns the limit on a reply's tokens, given the caller's options and the prompt's length.
  int64_t max_tokens(const GenerateOptions& options, int64_t prompt_length) const;
};

const GenerationConfig& neutral_generation_config();

// Reads every key that affects a reply. Throws on a value out of range, and on a decoding method that is not
// implemented, such as beam search. `tokenizer` may be null.
GenerationConfig read_generation_config(const Checkpoint& checkpoint, const Tokenizer* tokenizer,
                                        int64_t vocabulary, const ModelOptions& options);

// Marks the keys of generation_config.json as read, for a command that samples no tokens. That command then
// accepts them in --set, as `run` does, instead of reporting them as misspelt.
void accept_generation_overrides(const Checkpoint& checkpoint);

// Reads only the end-of-text ids. Every other setting keeps its default.
GenerationConfig read_end_of_text(const Checkpoint& checkpoint, const Tokenizer* tokenizer);

}  // namespace telquel
