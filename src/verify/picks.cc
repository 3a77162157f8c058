#include "verify/picks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "backends/reference/evaluator.h"

namespace telquel::verify {
namespace {

// Keeps 16 partial sums, so that the compiler can vectorise the loop.
float dot(const float* a, const float* b, size_t count) {
  std::array<float, 16> sums{};
  size_t i = 0;
  for (; i + sums.size() <= count; i += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

double largest_magnitude(std::span<const double> scores) {
  double largest = 1e-30;
  for (const double score : scores) largest = std::max(largest, std::abs(score));
  return largest;
}

}  // namespace

Picks::Picks(std::span<const float> numbers, std::span<const float> their_weights) {
  std::vector<size_t> order(numbers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return numbers[i]; });
  for (const size_t i : order) {
    if (numbers[i] == -1) continue;
    chosen.push_back(numbers[i]);
    if (!their_weights.empty()) weights.push_back(their_weights[i]);
  }
}

PickScorer::PickScorer(Program& program, const Node& node) : node_(node) {
  for (const ValueId input : node.inputs) program.values[input].kept = true;
  const auto* select = std::get_if<SelectKeys>(&node.op);
  if (select == nullptr) return;
  for (const Node& other : program.nodes) {
    const auto* append = std::get_if<Append>(&other.op);
    if (append != nullptr && append->cache == select->keys) key_ = other.inputs[0];
  }
  program.values[key_].kept = true;
}

std::vector<double> PickScorer::next(const Stepper& stepper, int64_t position, int copy) {
  const auto* route = std::get_if<Route>(&node_.op);
  if (route == nullptr) return score_keys(stepper, position, copy);
  const std::span<const float> logits = stepper.read(node_.inputs[0], position, copy);
  if (node_.inputs.size() > 1 || route->count == std::ssize(logits)) return {};
  std::vector<double> scores = reference::score(route->scoring, {logits.begin(), logits.end()});
  if (route->bias) std::ranges::transform(scores, route->bias->decoded_row(0), scores.begin(), std::plus());
  return scores;
}

std::vector<double> PickScorer::score_keys(const Stepper& stepper, int64_t position, int copy) {
  const auto& op = std::get<SelectKeys>(node_.op);
  if (position == 0) keys_.clear();
  if (stepper.program().finished_rows(op.keys, position) > std::ssize(keys_)) {
    const std::span<const float> key = stepper.read(key_, position, copy);
    keys_.emplace_back(key.begin(), key.end());
  }
  if (std::ssize(keys_) <= op.count) return {};
  const std::span<const float> queries = stepper.read(node_.inputs[0], position, copy);
  std::vector<float> weights(op.heads, 1);
  if (node_.inputs.size() > 1)
    std::ranges::copy(stepper.read(node_.inputs[1], position, copy), weights.begin());
  std::vector<double> scores;
  for (const std::vector<float>& key : keys_) {
    double& score = scores.emplace_back();
    for (int64_t head = 0; head < op.heads; ++head)
      score += weights[head] * std::max(0.0F, dot(&queries[head * key.size()], key.data(), key.size()));
  }
  return scores;
}

double margin_of(std::span<const float> chosen, std::span<const double> scores) {
  if (scores.empty()) return HUGE_VAL;
  std::vector<double> others(scores.begin(), scores.end());
  double lowest = HUGE_VAL;
  for (const float pick : chosen)
    lowest = std::min(lowest, std::exchange(others[static_cast<size_t>(pick)], -HUGE_VAL));
  return (lowest - std::ranges::max(others)) / largest_magnitude(scores);
}

double score_change(std::span<const double> scores, std::span<const double> others) {
  double most = 0;
  for (size_t i = 0; i < scores.size(); ++i) most = std::max(most, std::abs(scores[i] - others[i]));
  return most / largest_magnitude(scores);
}

}  // namespace telquel::verify
