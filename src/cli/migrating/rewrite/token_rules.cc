#include "cli/migrating/rewrite/token_rules.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "engine/sampling/softmax.h"

namespace telquel::cli {

void repair_logits(std::span<float> logits, int64_t position) {
  for (float& logit : logits) {
    if (std::isnan(logit)) fail_on_logits(position);
    if (std::isinf(logit)) logit = std::copysign(1e4F, logit);
  }
}

TokenRules::TokenRules(Settings settings, std::span<const TokenId> prompt)
    : settings_(std::move(settings)), history_(prompt.begin(), prompt.end()) {}

// Applies the repetition penalty in f32, as PyTorch does, but clamps the result so that it stays finite.
void TokenRules::penalise() {
  const auto penalty = static_cast<float>(std::clamp<double>(settings_.repetition_penalty, FLT_MIN, FLT_MAX));
  std::vector<bool> seen(scores_.size());
  for (const TokenId id : history_) {
    float& score = scores_[id];
    if (seen[id] || !std::isfinite(score)) continue;
    seen[id] = true;
    score = std::clamp(score < 0 ? score * penalty : score / penalty, -FLT_MAX, FLT_MAX);
  }
}

double TokenRules::scaled(TokenId id, TokenId best) const {
  return (double{scores_[id]} - scores_[best]) / std::max(settings_.temperature, 1e-5);
}

// Returns the tokens that pass top-k and top-p, highest score first. Ties go to the lowest id.
std::vector<TokenId> TokenRules::candidates() const {
  std::vector<TokenId> ids;
  for (TokenId id = 0; id < std::ssize(scores_); ++id) {
    if (std::isfinite(scores_[id])) ids.push_back(id);
  }
  if (ids.empty()) return ids;
  const auto rank = [&](TokenId id) { return std::pair(-scores_[id], id); };
  if (settings_.temperature == 0) return {std::ranges::min(ids, {}, rank)};

  if (settings_.top_k > 0 && settings_.top_k < std::ssize(ids)) {
    const auto last = ids.begin() + settings_.top_k - 1;
    std::ranges::nth_element(ids, last, {}, rank);
    std::erase_if(ids, [&, floor = scores_[*last]](TokenId id) { return scores_[id] < floor; });
  }
  std::ranges::sort(ids, {}, rank);
  if (settings_.top_p == 1) return ids;

  double total = 0;
  for (const TokenId id : ids) total += std::exp(scaled(id, ids[0]));
  size_t kept = 0;
  for (double before = 0; kept < ids.size() && before <= settings_.top_p * total; ++kept)
    before += std::exp(scaled(ids[kept], ids[0]));
  ids.resize(kept);
  return ids;
}

void TokenRules::mask(std::span<float> scores) {
  for (const TokenId id : settings_.masked) scores_[id] = -INFINITY;
  penalise();
  std::ranges::fill(scores, -INFINITY);
  const std::vector<TokenId> ids = candidates();
  for (const TokenId id : ids)
    scores[id] = static_cast<float>(std::max<double>(scaled(id, ids[0]), -FLT_MAX));
  if (!ids.empty()) return;
  if (settings_.ends.empty())
    fail(ErrorCode::kBadFile, "no logit is finite, and the model has no end-of-text token to stop with");
  scores[settings_.ends.front()] = 0;
}

void TokenRules::accept(TokenId id) {
  if (std::ranges::count(settings_.masked, id) > 0)
    fail(ErrorCode::kInvalidArgument, "the masked token {} was chosen", id);
  history_.push_back(id);
  ended_ = std::ranges::count(settings_.ends, id) > 0;
}

}  // namespace telquel::cli
