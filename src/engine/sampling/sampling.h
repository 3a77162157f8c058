#pragma once

#include <utility>
#include <vector>

#include "engine/generation_config.h"
#include "engine/sampling/history_index.h"
#include "telquel/options.h"

namespace telquel {

// The sampling settings of one reply: the caller's options, with the model's defaults for the rest.
struct Sampling {
  double repetition_penalty = 1;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  uint64_t seed = 0;
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::vector<std::pair<TokenId, double>> logit_bias;
  int64_t reply_start = 0;         // the length of the prompt
  int64_t max_tokens = INT64_MAX;  // of the reply
  // The settings that come only from generation_config.json. The config must outlive this struct.
  const GenerationConfig* model = &neutral_generation_config();
  int64_t repetition_window = -1;
  HistoryIndex seen;

  // Brings `seen` up to date with the prompt and the reply so far.
  void follow(std::span<const TokenId> history);
};

// Merges the caller's options with the model's defaults. Throws on a value out of range.
Sampling resolve_sampling(const SamplingOptions& options, const GenerationConfig& model);

}  // namespace telquel
