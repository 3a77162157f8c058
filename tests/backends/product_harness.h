#pragma once

#include <fmt/core.h>

#include <cmath>
#include <functional>

#include "backends/harness.h"

// What the tests of matrix products share.

namespace telquel::testing {

// The inputs are exact in bf16 and no weight is rounded, so only the order of the sums differs.
inline constexpr double kProductTolerance = 3e-6;

// For each of two sequences. Together they take the path for many tokens, and in chunks the other paths.
inline constexpr int64_t kTokens = 11;

class ProductTest : public OpTest {
 protected:
  // The CPU's slow route gives the right numbers too, so it would hide a reader that is never chosen.
  void expect_product(const Matrix& matrix, int64_t tokens = kTokens, bool may_be_slow = false) {
    SCOPED_TRACE(fmt::format("{} x {}, groups of {}", matrix.rows, matrix.cols, matrix.group_cols));
    const Linear linear{matrix, dense(DType::kF32, 1, matrix.rows, -4)};
    const ValueId output = add(linear, {exact_input(matrix)}, matrix.rows);
    const std::string description = GetParam().device(1)->describe(program_);
    EXPECT_TRUE(may_be_slow || description.find("slowly") == std::string::npos) << description;
    expect_agreement(output, tokens, kProductTolerance);
  }
  void expect_slow_product(const Matrix& matrix) { expect_product(matrix, kTokens, true); }

  // An input that the target does not have to round. For int8, every 32 columns have their own step, or
  // every 128 on AMX tiles, and every 16 window 127 steps. If the kernel sorts the columns, any may meet, so
  // all have one magnitude.
  ValueId exact_input(const Matrix& matrix) {
    if (!GetParam().allow_int8) return input(matrix.cols);
    const bool sorted = matrix.group_of_col != nullptr;
    const int64_t run = GetParam().uses_tiles() ? 128 : 32;
    int exponent = -7;
    return input_of(matrix.cols, [&](int64_t col) {
      if (col % run == 0 && !sorted) exponent = -7 - static_cast<int>(random_() % 6);
      const auto steps = static_cast<float>(col % 16 == 0 || sorted ? 127 : random_() % 128);
      return std::ldexp(random_() % 2 == 0 ? steps : -steps, exponent);
    });
  }

  ValueId input_of(int64_t cols, const std::function<float(int64_t col)>& value) {
    std::vector<float> values(kInputRows * cols);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = value(i % cols);
    const Tensor table =
        store(DType::kF32, {reinterpret_cast<const char*>(values.data()), 4 * values.size()});
    return add(Embed{Matrix::dense(table, kInputRows, cols)}, {}, cols);
  }
};

}  // namespace telquel::testing
