#include "engine/sampling/softmax.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/error.h"

namespace telquel {
namespace {

// Four floats make a 128-bit vector, which every supported processor has.
constexpr size_t kLanes = 4;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));

// 2^x for x <= 0, with a relative error within 3e-7. It gives 0 for NaN and for x < -58.
Floats power_of_two(Floats x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // adding this leaves round(x) + 127 in the low bits
  const Floats rounded = x + kRounder;
  const Floats r = (x - (rounded - kRounder)) * std::numbers::ln2_v<float>;
  const Floats square = r * r;
  const Floats series = (1 + r) + square * ((0.5F + r * (1.F / 6)) +
                                            square * (1.F / 24 + r * (1.F / 120) + square * (1.F / 720)));
  return x >= -58 ? series * std::bit_cast<Floats>(std::bit_cast<Bits>(rounded) << 23) : Floats{};
}

}  // namespace

// Keeps 16 independent maxima, so that the compiler can vectorise the loop.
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

double exponentiate(std::span<float> scores, float highest, double temperature) {
  constexpr size_t kRun = 16 * kLanes;  // floats that are summed in f32 before joining the f64 total
  const auto scale = static_cast<float>(std::numbers::log2e / temperature);
  const auto convert = [&](float* run) {
    Floats sum{};
    for (size_t i = 0; i < kRun; i += kLanes) {
      Floats x;
      std::memcpy(&x, run + i, sizeof x);
      x = power_of_two((x - highest) * scale);
      std::memcpy(run + i, &x, sizeof x);
      sum += x;
    }
    return (double{sum[0]} + sum[1]) + (double{sum[2]} + sum[3]);
  };
  double total = 0;
  for (; scores.size() >= kRun; scores = scores.subspan(kRun)) total += convert(scores.data());
  std::array<float, kRun> rest{};
  std::fill(std::ranges::copy(scores, rest.begin()).out, rest.end(), -INFINITY);
  total += convert(rest.data());
  std::copy_n(rest.begin(), scores.size(), scores.begin());
  return total;
}

void fail_on_logits(int64_t position) {
  fail(ErrorCode::kBadFile, "the model's logits at position {} are not finite; its weights may be damaged",
       position);
}

Logprobs logprobs_of(std::span<const float> logits, int64_t position, TokenId chosen, int64_t alternatives) {
  const float highest = highest_of(logits);
  if (!std::isfinite(highest)) fail_on_logits(position);
  std::vector<float> weights(logits.begin(), logits.end());
  const double shift = highest + std::log(exponentiate(weights, highest, 1));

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
