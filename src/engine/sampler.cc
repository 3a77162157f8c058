#include "engine/sampler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>
#include <utility>

#include "base/error.h"
#include "engine/softmax.h"

namespace telquel {
namespace {

constexpr double kGreedyBelow = 1e-5;

// SplitMix64's finaliser.
uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

double draw(uint64_t seed, uint64_t position) {
  return static_cast<double>(scramble(scramble(seed) + (position + 1) * 0x9E3779B97F4A7C15) >> 11) * 0x1p-53;
}

void require(bool valid, std::string_view name, double value, std::string_view range) {
  if (!valid) fail(ErrorCode::kInvalidArgument, "{} is {}, but it must be {}", name, value, range);
}

constexpr auto kBetter = [](const auto& a, const auto& b) {
  return a.score > b.score || (a.score == b.score && a.id < b.id);
};

}  // namespace

Sampling resolve_sampling(const SamplingOptions& options, const Config& defaults) {
  // Asking for a filter is asking for sampling, even from a model whose default is greedy.
  const bool sample = options.top_k.value_or(0) > 0 || options.top_p.value_or(1) < 1 ||
                      options.min_p.value_or(0) > 0 ||
                      defaults.flag("do_sample", defaults.has("temperature"));
  std::random_device entropy;
  Sampling s{
      options.repetition_penalty.value_or(defaults.number("repetition_penalty", 1)),
      options.temperature.value_or(sample ? defaults.number("temperature", 1) : 0),
      options.top_k.value_or(std::max<int64_t>(0, defaults.integer("top_k", 0))),
      options.top_p.value_or(defaults.number("top_p", 1)),
      options.min_p.value_or(defaults.number("min_p", 0)),
      options.seed ? *options.seed : uint64_t{entropy()} << 32 | entropy(),
      options.presence_penalty,
      options.frequency_penalty,
      options.logit_bias,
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

Sampler Sampler::within(int64_t vocabulary) const {
  std::vector<TokenId> banned = banned_;
  std::erase_if(banned, [&](TokenId id) { return id >= vocabulary; });
  return Sampler(std::move(banned));
}

void Sampler::adjust(std::span<const float> logits, std::span<const TokenId> history,
                     const Sampling& sampling) {
  scores_.assign(logits.begin(), logits.end());
  if (const auto penalty = static_cast<float>(sampling.repetition_penalty); penalty != 1) {
    for (const TokenId id : history)
      scores_[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
  if (sampling.presence_penalty != 0 || sampling.frequency_penalty != 0) {
    std::vector<int32_t> counts(logits.size());
    const std::span<const TokenId> reply = history.subspan(sampling.reply_start);
    for (const TokenId id : reply) ++counts[id];
    for (const TokenId id : reply) {
      if (const int32_t count = std::exchange(counts[id], 0); count > 0)
        scores_[id] -= static_cast<float>(sampling.presence_penalty + count * sampling.frequency_penalty);
    }
  }
  for (const auto& [id, bias] : sampling.logit_bias) {
    if (id < std::ssize(scores_)) scores_[id] += static_cast<float>(bias);  // a draft model may have fewer
  }
  for (const TokenId id : banned_) scores_[id] = -INFINITY;
}

TokenId Sampler::pick(std::span<const float> logits, std::span<const TokenId> history,
                      const Sampling& sampling, Constraint* constraint) {
  adjust(logits, history, sampling);
  if (constraint != nullptr) constraint->mask(scores_);

  const float highest = highest_of(scores_);
  if (highest == -INFINITY && std::isfinite(highest_of(logits))) {
    fail(ErrorCode::kInvalidArgument,
         "no token can follow position {}: logit_bias or the required format bans them all",
         history.size() - 1);
  }
  if (!std::isfinite(highest)) fail_on_logits(std::ssize(history) - 1);
  const auto first_with = [&](float score) {
    return static_cast<TokenId>(std::ranges::find(scores_, score) - scores_.begin());
  };
  if (sampling.temperature < kGreedyBelow) return first_with(highest);

  const double share = draw(sampling.seed, history.size());
  const double total = exponentiate(scores_, highest, sampling.temperature);
  if (sampling.top_k == 0 && sampling.top_p == 1 && sampling.min_p == 0) {
    double remaining = share * total;
    for (TokenId id = 0; id < std::ssize(scores_); ++id) {
      remaining -= scores_[id];
      if (remaining < 0) return id;
    }
    return first_with(1);
  }

  filter(sampling, total);
  double remaining = share * weight_gathered();
  for (const Candidate& c : candidates_) {
    remaining -= c.score;
    if (remaining < 0) return c.id;
  }
  return candidates_.front().id;
}

// Gathers the tokens that pass the filters. The best has a weight of 1, and all have `total`.
void Sampler::filter(const Sampling& sampling, double total) {
  if (sampling.top_k > 0) {
    gather(FLT_MIN, sampling.top_k);
    total = weight_gathered();
  } else {
    // The nucleus is usually a few tokens, so the rest are left unsorted for as long as possible.
    const auto least = std::max(static_cast<float>(sampling.min_p), FLT_MIN);
    float floor = sampling.top_p < 1 ? 1 : least;
    do {
      floor = std::max(floor / 256, least);
      gather(floor, 0);
    } while (floor > least && weight_gathered() < sampling.top_p * total);
  }
  if (sampling.top_p < 1) keep_nucleus(sampling.top_p * total);
  std::erase_if(candidates_, [&](const Candidate& c) { return c.score < sampling.min_p; });
}

double Sampler::weight_gathered() const {
  double total = 0;
  for (const Candidate& c : candidates_) total += c.score;
  return total;
}

// The best top_k of the tokens that reach `floor`.
void Sampler::gather(float floor, int64_t top_k) {
  candidates_.clear();
  const auto prune = [&] {
    std::ranges::sort(candidates_, kBetter);
    candidates_.resize(std::min(top_k, std::ssize(candidates_)));
    floor = candidates_.back().score;
  };
  for (TokenId id = 0; id < std::ssize(scores_); ++id) {
    if (scores_[id] < floor) continue;
    candidates_.push_back({scores_[id], id});
    if (top_k > 0 && std::ssize(candidates_) / 2 > top_k) prune();
  }
  if (top_k > 0) prune();
}

// The fewest best candidates that hold this weight.
void Sampler::keep_nucleus(double weight) {
  std::ranges::sort(candidates_, kBetter);
  size_t kept = 0;
  for (double sum = 0; kept < candidates_.size() && (kept == 0 || sum < weight);)
    sum += candidates_[kept++].score;
  candidates_.resize(kept);
}

}  // namespace telquel
