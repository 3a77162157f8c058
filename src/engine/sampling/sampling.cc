#include "engine/sampling/sampling.h"

#include <cmath>
#include <random>

#include "base/error.h"

namespace telquel {
namespace {

void require(bool valid, std::string_view name, double value, std::string_view range) {
  if (!valid) fail(ErrorCode::kInvalidArgument, "{} is {}, but it must be {}", name, value, range);
}

}  // namespace

void Sampling::follow(std::span<const TokenId> history) {
  const bool counts_tokens = repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0 ||
                             model->encoder_repetition_penalty != 1;
  for (; seen.length < std::ssize(history); ++seen.length) {
    const std::span<const TokenId> text = history.first(seen.length + 1);
    const bool in_prompt = seen.length < reply_start;
    if (counts_tokens && in_prompt) seen.prompt_ids.insert(text.back());
    if (counts_tokens && !in_prompt) ++seen.reply_counts[text.back()];
    seen.ngrams.add_last(text, model->no_repeat_ngram_size);
    if (in_prompt) seen.prompt_ngrams.add_last(text, model->encoder_no_repeat_ngram_size);
  }
}

Sampling resolve_sampling(const SamplingOptions& options, const GenerationConfig& model) {
  // Setting top_k, top_p or min_p turns sampling on, even for a model whose default is greedy.
  const bool sample = options.top_k.value_or(0) > 0 || options.top_p.value_or(1) < 1 ||
                      options.min_p.value_or(0) > 0 || model.do_sample;
  std::random_device entropy;
  Sampling s{
      .repetition_penalty = options.repetition_penalty.value_or(model.repetition_penalty),
      .temperature = options.temperature.value_or(sample ? model.temperature : 0),
      .top_k = options.top_k.value_or(model.top_k),
      .top_p = options.top_p.value_or(model.top_p),
      .min_p = options.min_p.value_or(model.min_p),
      .seed = options.seed ? *options.seed : uint64_t{entropy()} << 32 | entropy(),
      .presence_penalty = options.presence_penalty,
      .frequency_penalty = options.frequency_penalty,
      .logit_bias = options.logit_bias,
      .model = &model,
      .repetition_window =
          options.repetition_window < 0 ? model.repetition_window : options.repetition_window,
  };
  require(s.repetition_penalty >= 1e-3 && s.repetition_penalty <= 1e3, "repetition_penalty",
          s.repetition_penalty, "between 0.001 and 1000");
  require(s.temperature >= 0 && std::isfinite(s.temperature), "temperature", s.temperature, "0 or more");
  require(s.top_k >= 0, "top_k", static_cast<double>(s.top_k), "0 or more");
  require(s.top_p >= 0 && s.top_p <= 1, "top_p", s.top_p, "between 0 and 1");
  require(s.min_p >= 0 && s.min_p <= 1, "min_p", s.min_p, "between 0 and 1");
  require(std::abs(s.presence_penalty) <= 100, "presence_penalty", s.presence_penalty,
          "between -100 and 100");
  require(std::abs(s.frequency_penalty) <= 100, "frequency_penalty", s.frequency_penalty,
          "between -100 and 100");
  for (const auto& [id, bias] : s.logit_bias)
    require(std::abs(bias) <= 1e6 || bias == -INFINITY, "a logit_bias", bias,
            "between -1e6 and 1e6, or -infinity");
  return s;
}

}  // namespace telquel
