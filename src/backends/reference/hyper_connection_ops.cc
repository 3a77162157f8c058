#include <algorithm>
#include <cmath>

#include "backends/reference/evaluator.h"

namespace telquel::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Divides each row of a square matrix, or each column, by its sum plus epsilon.
void normalise(std::span<double> matrix, int64_t n, bool rows, double epsilon) {
  for (int64_t i = 0; i < n; ++i) {
    const auto at = [&](int64_t j) -> double& { return matrix[rows ? i * n + j : j * n + i]; };
    double total = epsilon;
    for (int64_t j = 0; j < n; ++j) total += at(j);
    for (int64_t j = 0; j < n; ++j) at(j) /= total;
  }
}

void sinkhorn(const HyperConnectionWeights& op, std::span<double> matrix) {
  const int64_t n = op.streams;
  for (int64_t i = 0; i < n; ++i) {
    const double highest = std::ranges::max(matrix.subspan(i * n, n));
    for (double& value : matrix.subspan(i * n, n)) value = std::exp(value - highest);
  }
  normalise(matrix, n, true, 0);
  for (double& value : matrix) value += op.epsilon;
  for (int64_t i = 0; i < op.iterations; ++i) {
    if (i > 0) normalise(matrix, n, true, op.epsilon);
    normalise(matrix, n, false, op.epsilon);
  }
}

}  // namespace

Table Evaluator::compute(const Repeat& op) const {
  return tabulate([&](size_t r, size_t c) { return input(0)[r][c % (width() / op.copies)]; });
}

Table Evaluator::compute(const HyperConnectionWeights& op) const {
  const int64_t n = op.streams;
  const Row base = op.base.decoded_row(0);
  const Row scales = op.scales.decoded_row(0);
  Table out;
  for (const Row& logits : input(0)) {
    std::vector<double> weights(width());
    for (int64_t i = 0; i < width(); ++i) {
      weights[i] = double{logits[i]} * scales[std::min<int64_t>(i / n, 2)] + base[i];
      if (i < 2 * n) weights[i] = i < n ? sigmoid(weights[i]) + op.epsilon : 2 * sigmoid(weights[i]);
    }
    if (op.iterations > 0) sinkhorn(op, std::span(weights).subspan(2 * n));
    out.emplace_back(weights.begin(), weights.end());
  }
  return out;
}

Table Evaluator::compute(const HyperConnectionRead& op) const {
  return tabulate([&](size_t r, size_t c) {
    double sum = 0;
    for (size_t i = 0; i * width() < input(0)[r].size(); ++i)
      sum += double{input(1)[r][op.by_channel ? i * width() + c : i]} * input(0)[r][i * width() + c];
    return op.scale * sum;
  });
}

Table Evaluator::compute(const HyperConnectionWrite& op) const {
  return tabulate([&](size_t r, size_t c) {
    const Row& weights = input(1)[r];
    const Row& y = input(2)[r];
    const size_t n = width() / y.size();
    const size_t j = c / y.size();
    double sum = double{op.scale} * weights[op.mixes ? n + j : j] * y[c % y.size()];
    if (!op.mixes) return sum + input(0)[r][c];
    for (size_t i = 0; i < n; ++i)
      sum += double{weights[2 * n + i * n + j]} * input(0)[r][i * y.size() + c % y.size()];
    return sum;
  });
}

}  // namespace telquel::reference
