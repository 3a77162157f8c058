#include "engine/logprobs.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"

namespace telquel {

// Written in independent columns, which the compiler turns into vectors.
float highest_of(std::span<const float> scores) {
  constexpr size_t kColumns = 16;
  std::array<float, kColumns> most{};
  most.fill(-INFINITY);
  std::array<int, kColumns> invalid{};
  const auto see = [&](size_t column, float score) {
    most[column] = std::max(most[column], score);
    invalid[column] |= static_cast<int>(std::isnan(score));
  };
  for (; scores.size() >= kColumns; scores = scores.subspan(kColumns)) {
    for (size_t column = 0; column < kColumns; ++column) see(column, scores[column]);
  }
  for (const float score : scores) see(0, score);
  return std::ranges::max(invalid) != 0 ? NAN : std::ranges::max(most);
}

void fail_on_logits(int64_t position) {
  fail(ErrorCode::kBadFile, "the model's logits at position {} are not finite; its weights may be damaged",
       position);
}

Logprobs logprobs_of(std::span<const float> logits, int64_t position, TokenId chosen, int64_t alternatives) {
  const float highest = highest_of(logits);
  if (!std::isfinite(highest)) fail_on_logits(position);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const double shift = highest + std::log(total);

  Logprobs result{static_cast<float>(logits[chosen] - shift)};
  std::vector<Logprobs::Alternative>& top = result.top;
  for (TokenId id = 0; alternatives > 0 && id < std::ssize(logits); ++id) {
    if (std::ssize(top) == alternatives) {
      if (logits[id] <= top.back().logprob) continue;
      top.pop_back();
    }
    top.insert(std::ranges::upper_bound(top, logits[id], std::greater(), &Logprobs::Alternative::logprob),
               {id, logits[id]});
  }
  for (Logprobs::Alternative& alternative : top)
    alternative.logprob = static_cast<float>(alternative.logprob - shift);
  return result;
}

}  // namespace telquel
