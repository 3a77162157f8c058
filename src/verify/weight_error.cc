#include "verify/weight_error.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "base/numbers.h"
#include "verify/arithmetic.h"

namespace telquel::verify {
namespace {

constexpr int64_t kSampleCols = 32;

struct Levels {
  DType dtype;
  int64_t cols;  // that share a scale
  // The steps from the lowest value to the highest if the type stores a minimum, and otherwise from minus the
  // largest magnitude to plus it.
  double steps;
  bool has_minimum = false;
};

// IQ4 and FP4 have finer steps near zero, where most weights are, so their counts are those of even steps
// that leave the same error. For IQ2 and IQ3, the count is 2 to the power of the bits that a weight has in
// its grid point's index and signs.
constexpr auto kLevels = std::to_array<Levels>({
    {DType::kQ4_0, 32, 16},       {DType::kQ4_1, 32, 15, true}, {DType::kQ5_0, 32, 32},
    {DType::kQ5_1, 32, 31, true}, {DType::kQ8_0, 32, 254},      {DType::kQ2_K, 16, 3, true},
    {DType::kQ3_K, 16, 8},        {DType::kQ4_K, 32, 15, true}, {DType::kQ5_K, 32, 31, true},
    {DType::kQ6_K, 16, 64},       {DType::kIQ4_NL, 32, 17.5},   {DType::kIQ4_XS, 32, 17.5},
    {DType::kMXFP4, 32, 12},      {DType::kNVFP4, 16, 12},      {DType::kIQ1_S, 32, 2},
    {DType::kIQ1_M, 16, 2},       {DType::kIQ2_XXS, 32, 3.7},   {DType::kIQ2_XS, 16, 4},
    {DType::kIQ2_S, 16, 4.8},     {DType::kIQ3_XXS, 32, 7.3},   {DType::kIQ3_S, 32, 9.5},
});
static_assert(kLevels.size() == kBlockTypes.size());

// A floating-point type rounds each weight by a share of its own size.
double rounding_share(DType dtype) {
  if (dtype == DType::kE4M3) return rounding_of(Arithmetic::kFp8).matrix_inputs;
  if (dtype == DType::kBf16) return rounding_of(Arithmetic::kBf16).anywhere;
  return dtype == DType::kF16 ? rounding_of(Arithmetic::kF16).anywhere : 0;
}

struct MeanSquares {
  double weights = 0;
  double errors = 0;
};

// Reads the kSampleCols columns of a row that start at part * kSampleCols.
MeanSquares sample_weights(const Matrix& matrix, int64_t row, int64_t part) {
  const int64_t first = part * kSampleCols, count = std::min(kSampleCols, matrix.cols - first);
  std::array<double, kSampleCols> values{};
  MeanSquares means;
  for (int64_t i = 0; i < count; ++i) {
    values[i] = double{matrix.factor} * matrix.codes.at(matrix.first_row + row, first + i);
    means.weights += values[i] * values[i] / static_cast<double>(count);
  }
  if (!std::isfinite(means.weights)) return {};  // such a weight fails the comparison by itself
  const auto* levels = std::ranges::find(kLevels, matrix.codes.dtype, &Levels::dtype);
  if (levels == kLevels.end())
    return {means.weights, means.weights * std::pow(rounding_share(matrix.codes.dtype), 2)};
  for (int64_t at = 0; at < count; at += levels->cols) {
    const auto [lowest, highest] = std::ranges::minmax(std::span(values).subspan(at, levels->cols));
    const double step =
        (levels->has_minimum ? highest - lowest : 2 * std::max(highest, -lowest)) / levels->steps;
    means.errors += step * step / 12 * static_cast<double>(levels->cols) / kSampleCols;
  }
  return means;
}

}  // namespace

double relative_weight_error(const Matrix& matrix) {
  constexpr int64_t kSamples = 64;
  if (!matrix.is_in_blocks() && rounding_share(matrix.codes.dtype) == 0) return 0;
  MeanSquares sums;
  for (int64_t i = 0; i < kSamples; ++i) {
    const MeanSquares one =
        sample_weights(matrix, i * matrix.rows / kSamples, i % ceil_div(matrix.cols, kSampleCols));
    sums.weights += one.weights;
    sums.errors += one.errors;
  }
  return sums.weights > 0 ? std::sqrt(sums.errors / sums.weights) : 0;
}

ErrorVariances weight_error_variances(const Matrix& matrix) {
  constexpr int64_t kSamplesOfAColumn = 64;
  const int64_t parts = ceil_div(matrix.cols, kSampleCols);
  const int64_t per_row = std::min(parts, ceil_div(kSamplesOfAColumn * parts, matrix.rows) + 1);
  ErrorVariances variances{std::vector<double>(matrix.rows), std::vector<double>(matrix.cols)};
  std::vector<double> sums(parts), counts(parts);
  for (int64_t i = 0; i < matrix.rows * per_row; ++i) {
    const double variance = sample_weights(matrix, i / per_row, i % parts).errors;
    variances.by_row[i / per_row] += variance;
    sums[i % parts] += variance;
    ++counts[i % parts];
  }
  for (int64_t col = 0; col < matrix.cols; ++col)
    variances.by_column[col] = sums[col / kSampleCols] / counts[col / kSampleCols];
  const double total = std::reduce(sums.begin(), sums.end());
  for (double& row : variances.by_row) row = total > 0 ? row * static_cast<double>(matrix.rows) / total : 1;
  return variances;
}

}  // namespace telquel::verify
