#include "engine/speculation/step_cost.h"

#include <algorithm>
#include <cmath>

namespace telquel {

StepCost::StepCost(int64_t most_rows) {
  for (int64_t rows = 1; rows < most_rows; ++rows) growths_.push_back(first_belief(rows));
}

// The prior is that each further row adds a twelfth of the time of a one-row step. Its variance is large,
// because any one row may start another tile or switch to another kernel.
StepCost::Growth StepCost::first_belief(int64_t rows) {
  return {std::log1p(1.0 / static_cast<double>(11 + rows)), 0.03};
}

double StepCost::ratio(int64_t rows, int64_t fewer) const {
  double sum = 0;
  for (int64_t n = fewer; n < rows; ++n) sum += growths_[n - 1].value;
  return std::exp(sum);
}

void StepCost::record(int64_t sequences, int64_t rows, double seconds) {
  constexpr double kForgotten = 1.0 / 1024;  // the share of the way back to the prior, per step
  for (int64_t n = 1; n <= std::ssize(growths_); ++n) {
    const Growth first = first_belief(n);
    Growth& growth = growths_[n - 1];
    growth.value += kForgotten * (first.value - growth.value);
    growth.variance += 2 * kForgotten * (first.variance - growth.variance);
  }
  if (sequences == last_sequences_ && seconds > 0 && last_seconds_ > 0) {
    if (rows > last_rows_) correct(rows, last_rows_, seconds / last_seconds_);
    if (rows < last_rows_) correct(last_rows_, rows, last_seconds_ / seconds);
  }
  last_sequences_ = sequences;
  last_rows_ = rows;
  last_seconds_ = seconds;
}

// A Kalman update without covariances: the error of the predicted ratio is shared among the growths from
// `fewer` to `rows`, in proportion to their variances.
void StepCost::correct(int64_t rows, int64_t fewer, double measured_ratio) {
  constexpr double kVarianceOfNoise = 0.01;
  const std::span<Growth> between = std::span(growths_).subspan(fewer - 1, rows - fewer);
  double variance = kVarianceOfNoise;
  for (const Growth& growth : between) variance += growth.variance;
  const double most = 2 * std::sqrt(variance);  // a larger error probably means a descheduled thread
  const double error = std::clamp(std::log(measured_ratio / ratio(rows, fewer)), -most, most);
  for (Growth& growth : between) {
    const double share = growth.variance / variance;
    growth.value = std::max(0.0, growth.value + share * error);
    growth.variance *= 1 - share;
  }
}

// Greedy: each round adds the draft token that is likeliest to be accepted, and the round with the best
// expected speed wins.
DraftPlan plan_drafts(std::span<const std::vector<double>> chances, int64_t spare_rows, const StepCost& cost,
                      double drafting) {
  constexpr double kLeastGain = 1.03;  // any less is within the error of the estimates
  const int64_t sequences = std::ssize(chances);
  std::vector<int64_t> lengths(sequences);
  const auto next_chance = [&](int64_t i) {
    return lengths[i] < std::ssize(chances[i]) ? chances[i][lengths[i]] : 0;
  };
  DraftPlan best{lengths};
  auto tokens = static_cast<double>(sequences);
  int64_t longest = 0;
  for (int64_t rows = sequences + 1; rows <= sequences + spare_rows; ++rows) {
    int64_t likeliest = 0;
    for (int64_t i = 1; i < sequences; ++i) {
      if (next_chance(i) > next_chance(likeliest)) likeliest = i;
    }
    if (next_chance(likeliest) == 0) break;
    tokens += next_chance(likeliest);
    longest = std::max(longest, ++lengths[likeliest]);
    const double time = cost.ratio(rows, sequences) + drafting * static_cast<double>(longest);
    const double gain = tokens / static_cast<double>(sequences) / time;
    if (gain > std::max(best.gain, kLeastGain)) best = {lengths, gain};
  }
  return best;
}

}  // namespace telquel
