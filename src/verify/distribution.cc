#include "verify/distribution.h"

#include <algorithm>
#include <cmath>

namespace telquel::verify {
namespace {

// Calls visit(checked logprob, reference logprob) for each token that both distributions list. Returns how
// many there are.
int64_t for_shared(const Distribution& checked, const Distribution& reference, const auto& visit) {
  if (!checked.is_finite() || !reference.is_finite()) return 0;
  int64_t count = 0;
  for (const RankedToken& token : reference.tokens()) {
    const RankedToken* same = checked.find(token.id);
    if (same == nullptr) continue;
    visit(same->logprob, token.logprob);
    ++count;
  }
  return count;
}

}  // namespace

std::vector<RankedToken> best_tokens(std::span<const float> logits, int64_t count) {
  return Distribution(logits).best(count);
}

Distribution::Distribution(std::span<const float> logits) : is_whole_(true) {
  const double highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const double normaliser = highest + std::log(total);
  tokens_.reserve(logits.size());
  for (TokenId id = 0; id < std::ssize(logits); ++id)
    tokens_.push_back({id, logits[id], logits[id] - normaliser});
}

Distribution::Distribution(std::span<const RankedToken> listed)
    : tokens_(listed.begin(), listed.end()), is_whole_(false) {
  std::ranges::sort(tokens_, {}, &RankedToken::id);
}

bool Distribution::is_finite() const {
  return std::ranges::all_of(tokens_, [](const RankedToken& token) {
    return std::isfinite(token.logit) && std::isfinite(token.logprob);
  });
}

const RankedToken* Distribution::find(TokenId id) const {
  if (is_whole_) return id < std::ssize(tokens_) ? &tokens_[id] : nullptr;
  const auto found = std::ranges::lower_bound(tokens_, id, {}, &RankedToken::id);
  return found != tokens_.end() && found->id == id ? &*found : nullptr;
}

std::vector<RankedToken> Distribution::best(int64_t count) const {
  const auto rank = [](const RankedToken& token) {
    return std::pair(std::isnan(token.logit) ? -INFINITY : -token.logit, token.id);
  };
  std::vector<RankedToken> best(std::min(count, std::ssize(tokens_)));
  std::ranges::partial_sort_copy(tokens_, best, {}, rank, rank);
  return best;
}

double Distribution::logit_size() const {
  double squares = 0;
  for (const RankedToken& token : tokens_) squares += double{token.logit} * token.logit;
  return std::sqrt(squares / static_cast<double>(tokens_.size()));
}

double logprob_error(const Distribution& checked, const Distribution& reference) {
  double squares = 0;
  double weighted = 0;
  double weights = 0;
  int64_t count = 0;
  const auto add = [&](double q, double p) {
    const double weight = std::exp(std::max(p, q));
    squares += (q - p) * (q - p);
    weighted += weight * (q - p) * (q - p);
    weights += weight;
    ++count;
  };
  if (for_shared(checked, reference, add) == 0) return HUGE_VAL;
  for (const auto& [side, other] : {std::pair(&checked, &reference), std::pair(&reference, &checked)}) {
    if (checked.is_whole() || reference.is_whole()) break;
    const double lowest = std::ranges::min(other->tokens(), {}, &RankedToken::logprob).logprob;
    for (const RankedToken& token : side->tokens()) {
      if (token.logprob > lowest && other->find(token.id) == nullptr) add(token.logprob, lowest);
    }
  }
  return std::sqrt(std::max(squares / static_cast<double>(count), weights > 0 ? weighted / weights : 0));
}

double kl_divergence(const Distribution& checked, const Distribution& reference) {
  const bool whole = checked.is_whole() && reference.is_whole();
  double sum = 0;
  double checked_rest = 1;
  double reference_rest = 1;
  const int64_t count = for_shared(checked, reference, [&](double q, double p) {
    const double probability = std::exp(p);
    sum += probability * (p - q);
    reference_rest -= probability;
    if (!whole) checked_rest -= std::exp(q);
  });
  if (count == 0) return HUGE_VAL;
  // The probability mass of the unlisted tokens is computed from f32 values, so a mass below this is noise.
  constexpr double kLeastRest = 1e-7;
  if (!whole && reference_rest > kLeastRest)
    sum += reference_rest * std::log(reference_rest / std::max(checked_rest, kLeastRest));
  return std::max(sum, 0.0);
}

}  // namespace telquel::verify
