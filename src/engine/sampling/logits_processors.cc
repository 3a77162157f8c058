#include "engine/sampling/logits_processors.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace telquel {
namespace {

void add_bias(std::span<float> scores, TokenId id, float bias) {
  if (id < std::ssize(scores)) scores[id] += bias;
}

// Adds -infinity rather than assigning it, so that a NaN logit survives and is reported.
template <class Ids>
void ban(std::span<float> scores, const Ids& ids) {
  for (const TokenId id : ids) add_bias(scores, id, -INFINITY);
}

void add_sequence_biases(std::span<float> scores, std::span<const TokenId> history,
                         std::span<const GenerationConfig::SequenceBias> biases) {
  for (const auto& [ids, bias] : biases) {
    const std::span<const TokenId> before = std::span(ids).first(ids.size() - 1);
    if (before.size() <= history.size() && std::ranges::equal(before, history.last(before.size())))
      add_bias(scores, ids.back(), bias);
  }
}

// Divides a positive score by the penalty and multiplies a negative one, so that a penalty above 1 always
// lowers it.
void penalise(std::span<float> scores, TokenId id, float penalty) {
  if (id < std::ssize(scores)) scores[id] = scores[id] < 0 ? scores[id] * penalty : scores[id] / penalty;
}

// Penalises each distinct token once, in the whole history or in its last `repetition_window` tokens.
void apply_repetition_penalty(std::span<float> scores, std::span<const TokenId> history,
                              const Sampling& sampling) {
  const auto penalty = static_cast<float>(sampling.repetition_penalty);
  if (penalty == 1) return;
  if (const int64_t window = sampling.repetition_window; window >= 0 && window < std::ssize(history)) {
    std::vector<bool> is_penalised(scores.size());
    for (const TokenId id : history.last(window)) {
      if (id >= std::ssize(scores) || is_penalised[id]) continue;
      is_penalised[id] = true;
      penalise(scores, id, penalty);
    }
    return;
  }
  const HistoryIndex& seen = sampling.seen;
  for (const TokenId id : seen.prompt_ids) penalise(scores, id, penalty);
  for (const TokenId id : std::views::keys(seen.reply_counts)) {
    if (!seen.prompt_ids.contains(id)) penalise(scores, id, penalty);
  }
  for (const TokenId id : std::set(history.begin() + seen.length, history.end())) {
    if (!seen.prompt_ids.contains(id) && !seen.reply_counts.contains(id)) penalise(scores, id, penalty);
  }
}

void apply_presence_and_frequency(std::span<float> scores, std::span<const TokenId> history,
                                  const Sampling& sampling) {
  if (sampling.presence_penalty == 0 && sampling.frequency_penalty == 0) return;
  const HistoryIndex& seen = sampling.seen;
  for (const auto& [id, count] : seen.reply_counts)
    add_bias(scores, id, -static_cast<float>(sampling.presence_penalty + count * sampling.frequency_penalty));
  std::set<TokenId> drafted;
  for (const TokenId id : history.subspan(std::max(seen.length, sampling.reply_start))) {
    const bool is_first = drafted.insert(id).second && !seen.reply_counts.contains(id);
    add_bias(scores, id,
             -static_cast<float>((is_first ? sampling.presence_penalty : 0) + sampling.frequency_penalty));
  }
}

void ban_repeated_ngrams(std::span<float> scores, std::span<const TokenId> history,
                         const Sampling& sampling) {
  const auto ban_completions = [&](const NgramTable& table, int64_t n) {
    if (const std::set<TokenId>* ids = table.completions(history, n)) ban(scores, *ids);
  };
  const int64_t n = sampling.model->no_repeat_ngram_size;
  NgramTable drafted;
  for (size_t end = sampling.seen.length + 1; n > 0 && end <= history.size(); ++end)
    drafted.add_last(history.first(end), n);
  ban_completions(sampling.seen.ngrams, n);
  ban_completions(drafted, n);
  ban_completions(sampling.seen.prompt_ngrams, sampling.model->encoder_no_repeat_ngram_size);
}

// Applies exponential_decay_length_penalty, which raises each end-of-text logit by
// |logit| * (factor^(generated - start) - 1).
void apply_length_decay(std::span<float> scores, int64_t generated, const GenerationConfig& model) {
  constexpr double kLargest = 1e30;  // exceeds any logit, but is finite
  if (!model.length_decay || generated <= model.length_decay->start) return;
  const auto [start, factor] = *model.length_decay;
  const double share = std::min(std::pow(factor, static_cast<double>(generated - start)) - 1, kLargest);
  for (const TokenId id : std::set(model.configured_eos.begin(), model.configured_eos.end())) {
    if (id < std::ssize(scores) && std::isfinite(scores[id]))
      scores[id] += static_cast<float>(std::min(std::abs(scores[id]) * share, kLargest));
  }
}

}  // namespace

void process_logits(std::span<float> scores, std::span<const TokenId> history, const Sampling& sampling) {
  const GenerationConfig& model = *sampling.model;
  const int64_t generated = std::ssize(history) - sampling.reply_start;
  add_sequence_biases(scores, history, model.sequence_bias);
  if (const auto penalty = static_cast<float>(1 / model.encoder_repetition_penalty); penalty != 1) {
    for (const TokenId id : sampling.seen.prompt_ids) penalise(scores, id, penalty);
  }
  apply_repetition_penalty(scores, history, sampling);
  apply_presence_and_frequency(scores, history, sampling);
  for (const auto& [id, bias] : sampling.logit_bias) add_bias(scores, id, static_cast<float>(bias));
  ban_repeated_ngrams(scores, history, sampling);
  add_sequence_biases(scores, history, model.bad_words);
  if (std::ssize(history) < model.min_length || generated < model.min_new_tokens) ban(scores, model.eos);
  apply_length_decay(scores, generated, model);
  ban(scores, model.suppress_tokens);
  // begin_suppress_tokens applies to the reply's first token, or to its second if the first is a forced BOS.
  // BOS is forced only after a prompt of one token.
  const bool starts_with_bos = sampling.reply_start == 1 && !model.forced_bos.empty();
  if (generated == (starts_with_bos ? 1 : 0)) ban(scores, model.begin_suppress_tokens);
}

std::span<const TokenId> forced_tokens(int64_t length, const Sampling& sampling) {
  const GenerationConfig& model = *sampling.model;
  if (length - sampling.reply_start + 1 == sampling.max_tokens && !model.forced_eos.empty())
    return model.forced_eos;
  return length == 1 ? std::span(model.forced_bos) : std::span<const TokenId>();
}

void force_tokens(std::span<float> scores, std::span<const TokenId> forced, bool keeps_bans) {
  std::vector<TokenId> allowed;
  std::ranges::copy_if(forced, std::back_inserter(allowed), [&](TokenId id) {
    return id < std::ssize(scores) && (!keeps_bans || scores[id] != -INFINITY);
  });
  if (allowed.empty()) return;
  std::ranges::fill(scores, -INFINITY);
  for (const TokenId id : allowed) scores[id] = 0;
}

}  // namespace telquel
