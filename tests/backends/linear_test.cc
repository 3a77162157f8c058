#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "backends/harness.h"
#include "base/numbers.h"

namespace telquel::testing {
namespace {

// The inputs are exact in bf16 and no weight is rounded, so only the order of the sums differs.
constexpr double kTolerance = 3e-6;

// Around the tile, the strip, every reader's block, and the segment.
constexpr auto kShapes =
    std::to_array<std::pair<int64_t, int64_t>>({{1, 1}, {3, 31}, {67, 65}, {18, 600}, {5, 2191}});

class LinearTest : public OpTest {
 protected:
  void expect_product(const Matrix& matrix, int64_t tokens = 8) {
    SCOPED_TRACE(fmt::format("{} x {}, groups of {}", matrix.rows, matrix.cols, matrix.group_cols));
    const Linear linear{matrix, dense(DType::kF32, 1, matrix.rows, -4)};
    expect_agreement(add(linear, {input(matrix.cols)}, matrix.rows), tokens, kTolerance);
  }

  // `lines` runs of `fields` random fields each.
  Plane packed(int64_t lines, int64_t fields, int bits) {
    const int64_t words = ceil_div(fields * bits, 32);
    return Plane::packed(random_bits(DType::kI32, 4 * lines * words), words, bits, Packing::kAlongCols);
  }

  Matrix bytes(DType dtype, int64_t rows, int64_t cols) {
    return Matrix::dense(random_bits(dtype, rows * cols), rows, cols);
  }

  void add_scales(Matrix& matrix, DType dtype, int64_t block_rows, int64_t group, bool transposed = false) {
    matrix.scale_rows = block_rows;
    matrix.group_cols = group;
    const int64_t rows = ceil_div(matrix.rows, block_rows);
    const Tensor scales = random_numbers(dtype, rows * matrix.groups(), -2, false);
    matrix.scales = transposed ? Plane::of(scales, rows).transposed() : Plane::of(scales, matrix.groups());
  }

  // Laid out as GPTQ is.
  Matrix integers_by_input(int64_t rows, int64_t cols, int bits, int64_t group) {
    Matrix matrix{rows, cols, packed(rows, cols, bits)};
    matrix.codes.row_stride = 1;
    matrix.codes.col_stride = rows;
    add_scales(matrix, DType::kF16, 1, group, true);
    matrix.zeros = packed(matrix.groups(), rows, bits).transposed();
    return matrix;
  }

  void scatter_groups(Matrix& matrix, bool equal_sizes) {
    std::vector<int32_t> groups(matrix.cols);
    for (int64_t col = 0; col < matrix.cols; ++col) {
      groups[col] = static_cast<int32_t>(equal_sizes ? matrix.group_of(col) : random_() % matrix.groups());
    }
    std::ranges::shuffle(groups, random_);
    matrix.group_of_col =
        store(DType::kI32, {reinterpret_cast<const char*>(groups.data()), 4 * groups.size()}).bytes.data();
  }
};

TEST_P(LinearTest, Dense) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBf16}) {
    for (const auto& [rows, cols] : kShapes) expect_product(dense(dtype, rows, cols));
    expect_product(dense(dtype, 6, 4128));  // whole blocks, in several segments
    Matrix transposed = dense(dtype, 37, 150);
    std::swap(transposed.rows, transposed.cols);
    transposed.codes = transposed.codes.transposed();
    expect_product(transposed.slice_rows(70, 75));
  }
}

TEST_P(LinearTest, EveryNumberOfTokens) {
  for (const int64_t tokens : {1, 2, 3, 7, 9, 270}) expect_product(dense(DType::kBf16, 7, 40), tokens);
}

TEST_P(LinearTest, Fp8) {
  for (const DType dtype : {DType::kE4M3, DType::kE5M2}) {
    for (const auto& [rows, cols] : kShapes) {
      Matrix matrix = bytes(dtype, rows, cols);
      matrix.factor = 0.3F;
      expect_product(matrix);
      add_scales(matrix, DType::kBf16, 1, 0);
      expect_product(matrix);
      add_scales(matrix, DType::kF32, 16, 128);
      expect_product(matrix);
      add_scales(matrix, DType::kE8M0, 1, 32);
      expect_product(matrix);
    }
  }
}

TEST_P(LinearTest, Fp4) {
  for (const auto& [scales, group] : {std::pair{DType::kE4M3, 16}, {DType::kE8M0, 32}}) {
    for (const auto& [rows, cols] : kShapes) {
      Matrix matrix{rows, round_up(cols, group), packed(rows, round_up(cols, group), 4)};
      matrix.codes.dtype = DType::kF4;
      matrix.factor = 1.7F;
      add_scales(matrix, scales, 1, group);
      expect_product(matrix);
    }
  }
}

TEST_P(LinearTest, IntegersInPlace) {
  for (const int bits : {4, 8}) {
    for (const auto& [rows, cols] : kShapes) {
      for (const int64_t group : {0, 16, 32, 1024}) {
        Matrix matrix{.rows = rows, .cols = cols, .codes = packed(rows, cols, bits), .zero = 1 << (bits - 1)};
        add_scales(matrix, DType::kBf16, 1, group);
        expect_product(matrix);
      }
    }
  }
  Matrix twos_complement = bytes(DType::kI8, 9, 77);
  add_scales(twos_complement, DType::kF32, 1, 0);
  expect_product(twos_complement);
}

TEST_P(LinearTest, IntegersThatAreRepacked) {
  for (const auto& [rows, cols] : kShapes) {
    for (const int bits : {2, 4, 8}) {
      Matrix matrix = integers_by_input(rows, cols, bits, 64);
      expect_product(matrix);
      scatter_groups(matrix, true);
      expect_product(matrix);
    }
    Matrix awq = integers_by_input(rows, cols, 4, 128);
    awq.codes = packed(cols, rows, 4).transposed();
    awq.codes.packing = awq.zeros.packing = Packing::kAlongRowsAwq;
    expect_product(awq);
    if (rows > 8) expect_product(awq.slice_rows(8, rows - 8));
    if (rows > 3) expect_product(awq.slice_rows(3, rows - 3));
  }
}

TEST_P(LinearTest, IrregularGroupsTakeTheSlowRoute) {
  expect_product(integers_by_input(70, 100, 4, 24));
  Matrix uneven = integers_by_input(9, 128, 4, 32);
  scatter_groups(uneven, false);
  expect_product(uneven);
  Matrix shifted = integers_by_input(9, 128, 4, 32);
  shifted.zero = 3;
  expect_product(shifted);
}

TEST_P(LinearTest, FusedFollowersMayMixEncodings) {
  for (const bool fused : {true, false}) {
    const ValueId x = input(70);
    const ValueId gate = add(Linear{dense(DType::kBf16, 131, 70, -1)}, {x}, 131);
    const ValueId up = add(Linear{integers_by_input(131, 70, 4, 32)}, {x}, 131);
    program_.values[gate].kept = !fused;
    expect_agreement(add(Glu{Activation::kSilu}, {gate, up}, 131), 9, kTolerance);
  }
  const ValueId residual = input(67);
  const ValueId projected = add(Linear{dense(DType::kF16, 67, 33)}, {input(33)}, 67);
  expect_agreement(add(Add{}, {residual, projected}, 67), 9, kTolerance);
  const ValueId inner = add(Linear{dense(DType::kF32, 67, 33)}, {input(33)}, 67);
  expect_agreement(add(Activate{Activation::kGeluTanh}, {inner}, 67), 9, kTolerance);
}

INSTANTIATE_TEST_SUITE_P(Cpu, LinearTest, ::testing::ValuesIn(targets()), target_name);

}  // namespace
}  // namespace telquel::testing
