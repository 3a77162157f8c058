#include "tensor/blocks.h"

#include <cstring>
#include <map>
#include <numeric>

#include "backends/product_harness.h"
#include "base/numbers.h"

// Products with GGUF's block types. The reference back end reads them with Matrix::decode_row(), which
// tests/e2e/gguf compares with the gguf package.

namespace telquel::testing {
namespace {

class BlockTest : public ProductTest {
 protected:
  // Gives a block of random bytes scales that are finite, of either sign, and now and then subnormal in f16.
  void set_scales(DType dtype, char* block) {
    const auto f16 = [&] { return static_cast<uint16_t>((random_() & 0x8000) | random_() % 0x1000); };
    if (dtype == DType::kMXFP4) {
      block[0] = static_cast<char>(120 + random_() % 4);
    } else if (dtype == DType::kIQ1_M) {
      block[55] = static_cast<char>(block[55] & 0x8F);  // the top of the scale's exponent
    } else if (dtype != DType::kNVFP4) {
      static const std::map<DType, std::vector<int>> kPlaces = {
          {DType::kQ4_1, {0, 2}},   {DType::kQ5_1, {0, 2}}, {DType::kQ4_K, {0, 2}}, {DType::kQ5_K, {0, 2}},
          {DType::kQ2_K, {80, 82}}, {DType::kQ3_K, {108}},  {DType::kQ6_K, {208}}};
      for (const int at : kPlaces.contains(dtype) ? kPlaces.at(dtype) : std::vector{0}) {
        const uint16_t scale = f16();
        std::memcpy(block + at, &scale, sizeof scale);
      }
    }
  }

  // `cols` is rounded up to whole blocks. `fill`, if given, is every byte but those of the blocks' scales.
  Matrix blocks(DType dtype, int64_t rows, int64_t cols, std::optional<char> fill = {}) {
    const BlockLayout& layout = block_layout(dtype);
    cols = round_up(cols, layout.cols);
    std::string bytes(bytes_of(dtype, rows * cols), 0);
    for (char& byte : bytes) byte = fill.value_or(static_cast<char>(random_()));
    for (size_t at = 0; at < bytes.size(); at += layout.bytes) set_scales(dtype, &bytes[at]);
    return Matrix::dense(store(dtype, bytes), rows, cols);
  }
};

// A partial vector of blocks, an odd number of rows, and a row of several segments.
TEST_P(BlockTest, EachType) {
  for (const DType dtype : kBlockTypes) {
    SCOPED_TRACE(dtype_name(dtype));
    expect_product(blocks(dtype, 7, 96), 9);
    expect_product(blocks(dtype, 4, 3360), 9);
  }
}

TEST_P(BlockTest, SlicesFactorsAndSeveralStrips) {
  for (const DType dtype : {DType::kQ4_K, DType::kQ6_K, DType::kQ8_0, DType::kIQ4_XS}) {
    SCOPED_TRACE(dtype_name(dtype));
    Matrix matrix = blocks(dtype, 75, 512).slice_rows(3, 70);
    matrix.factor = 0.3F;
    expect_product(matrix);
  }
}

// Equal inputs times equal codes give the largest sums that a 16-bit accumulator has to hold.
TEST_P(BlockTest, TheLargestProductsDoNotSaturate) {
  for (const DType dtype : kBlockTypes) {
    SCOPED_TRACE(dtype_name(dtype));
    int tried = 0;
    for (const char fill : {'\0', '\x77', '\x80', '\xFF'}) {
      const Matrix matrix = blocks(dtype, 2, 256, fill);
      const std::vector<float> row = matrix.decoded_row(0);
      if (std::accumulate(row.begin(), row.begin() + 32, 0.0) == 0) continue;
      ++tried;
      const float value = GetParam().cooperative_matrices || GetParam().allow_int8 ? 1 : 32511 * 0x1p-14F;
      const ValueId x = input_of(matrix.cols, [&](int64_t col) { return col < 32 ? value : 0; });
      expect_agreement(add(Linear{matrix}, {x}, 2), 9, kProductTolerance);
    }
    EXPECT_GT(tried, 0);
  }
}

TEST_P(BlockTest, ANanAfterTheLastRowIsNotRead) {
  const Matrix sound = blocks(DType::kQ8_0, 4, 96);
  const std::string nans(bytes_of(DType::kQ8_0, 6 * 96), '\xFF');
  const Tensor both = store(
      DType::kQ8_0, std::string(reinterpret_cast<const char*>(sound.codes.data), sound.codes.bytes) + nans);
  EXPECT_FALSE(has_non_finite(sound.codes.extent(), DType::kQ8_0));
  EXPECT_TRUE(has_non_finite(both.bytes, DType::kQ8_0));
  expect_product(Matrix::dense(both, 10, 96).slice_rows(0, 4));
}

TEST_P(BlockTest, Embeddings) {
  for (const DType dtype : kBlockTypes) {
    SCOPED_TRACE(dtype_name(dtype));
    expect_agreement(add(Embed{blocks(dtype, kInputRows, 256)}, {}, 256), 2, 0);
  }
}

// Q4_K and Q4_1 share their packed inputs, and the other pairs of gate and up do not.
TEST_P(BlockTest, ExpertsOfMixedTypes) {
  Experts op{.glu = {Activation::kSilu}};
  for (const DType up : {DType::kQ4_1, DType::kIQ3_S, DType::kQ6_K})
    op.experts.push_back({blocks(DType::kQ4_K, 32, 256), blocks(up, 32, 256), blocks(DType::kQ5_0, 256, 32)});
  const ValueId routes = add(Route{Route::kSoftmax, 2, true}, {input(3, 1)}, 4);
  const ValueId x = exact_input(op.experts[0].gate);
  // Only the inputs of `down` are rounded, to int8 or to 16 bits.
  expect_agreement(add(op, {x, routes}, 256), 12, GetParam().allow_int8 ? 0x1p-5 : 0x1p-10);
}

INSTANTIATE_TEST_SUITE_P(All, BlockTest, ::testing::ValuesIn(targets()), target_name);
INSTANTIATE_TEST_SUITE_P(CpuInt8, BlockTest, ::testing::ValuesIn(int8_targets()), target_name);
INSTANTIATE_TEST_SUITE_P(CpuInt16, BlockTest, ::testing::ValuesIn(product_targets("*+vnni|*+dotprod")),
                         target_name);

}  // namespace
}  // namespace telquel::testing
