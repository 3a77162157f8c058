// This file reads AWQ and GPTQ weights. The two use the same tensor names, so the config tells them apart.
// Both store a matrix as [inputs, outputs].

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/glob.h"
#include "base/numbers.h"
#include "checkpoint/schemes/module.h"

namespace telquel::schemes {
namespace {

constexpr int64_t kSampledRows = 64;

// Takes the scales and the zero points. `along_outputs` is how the zero points are packed.
Quantization::Block take_groups(const Module& module, Packing along_outputs, Matrix& matrix) {
  const Tensor& scales = module.take({".scales"}, {DType::kF16, DType::kBf16, DType::kF32});
  const auto block =
      scales.shape.size() == 2 ? module.block_for(scales.shape[1], scales.shape[0]) : std::nullopt;
  if (!block) module.reject_scale_shape(scales);
  matrix.group_cols = block->cols;
  matrix.scales = Plane::of(scales, module.rows).transposed();

  const int64_t words = ceil_div(module.rows * matrix.codes.bits, 32);
  const Tensor& zeros = module.take({".qzeros"}, {DType::kI32}, {matrix.groups(), words});
  matrix.zeros = Plane::packed(zeros, words, matrix.codes.bits, Packing::kAlongCols).transposed();
  matrix.zeros.packing = along_outputs;
  return *block;
}

// GPTQ's two formats store zero points that differ by one, so reading the wrong format adds `error` (1 or -1)
// to each. This function detects the error for symmetric quantisation, where every zero point should be the
// middle code.
bool symmetric_zeros_are_off(const Matrix& matrix, int error) {
  const int64_t middle = int64_t{1} << (matrix.codes.bits - 1);
  for (int64_t row = 0; row < std::min(matrix.rows, kSampledRows); ++row) {
    if (matrix.zeros.field(row, 0) != middle + error) return false;
  }
  return true;
}

// Detects zero points that are off by `error` in asymmetric quantisation too. A row's weights normally
// average zero, to within a small fraction of one quantisation step, and the error shifts that average by a
// whole step. This works for codes of up to 4 bits; with 8, the steps are too small to tell.
bool rows_are_off_centre(const Matrix& matrix, int error) {
  constexpr int64_t kSampledCols = 256;
  constexpr float kNear = 0.4F;
  // If only a file's header was downloaded, its tensors read as zeros and cannot be judged.
  if (matrix.rows < kSampledRows || matrix.scales.at(0, 0) == 0) return false;
  const int64_t cols = std::min(matrix.cols, kSampledCols);
  int64_t off_centre = 0;
  for (int64_t row = 0; row < kSampledRows; ++row) {
    float sum = 0;
    for (int64_t col = 0; col < cols; ++col)
      sum += matrix.zeros.at(row, matrix.group_of(col)) - matrix.codes.at(row, col);
    off_centre += std::abs(sum / static_cast<float>(cols) - static_cast<float>(error)) < kNear ? 1 : 0;
  }
  return off_centre > kSampledRows * 2 / 3;
}

void check_gptq_label(const Module& module, const Matrix& matrix) {
  // The user is correcting the zero points by hand.
  if (module.checkpoint.config().is_override("zero_point_offset")) return;
  const Quantization& announced = module.announced();
  const int error = announced.zeros_stored_less_one ? 1 : -1;
  // Reading codes touches many more pages than reading zero points, so only layer 0's codes are sampled.
  const bool sampled = matches_glob("*.0.*", module.name) && !matches_glob("*experts*", module.name);
  if (!symmetric_zeros_are_off(matrix, error) && !(sampled && rows_are_off_centre(matrix, error))) return;
  const std::string_view stored = error == 1 ? "gptq_v2" : "gptq";
  const std::string_view packing = error == 1 ? "auto_round" : "auto_round:auto_gptq";
  module.checkpoint.doubt(fmt::format(
      "the config says {} but the zero points (qzeros) are those of {}; add --set quantization_config.{}={}",
      error == 1 ? "gptq" : "gptq_v2", stored, announced.zeros_key,
      announced.zeros_key == "packing_format" ? packing : stored));
}

}  // namespace

std::optional<Matrix> open_awq(const Module& module) {
  if (module.announced().method != "awq" || module.find({".qweight"}) == nullptr) return std::nullopt;
  const int64_t words = ceil_div(module.rows, 8);
  const Tensor& codes = module.take({".qweight"}, {DType::kI32}, {module.cols, words});
  Matrix matrix{module.rows, module.cols, Plane::packed(codes, words, 4, Packing::kAlongCols).transposed(),
                "AWQ int4"};
  matrix.codes.packing = Packing::kAlongRowsAwq;
  take_groups(module, Packing::kAlongRowsAwq, matrix);
  return matrix;
}

std::optional<Matrix> open_gptq(const Module& module) {
  if (module.announced().method != "gptq" || module.find({".qweight"}) == nullptr) return std::nullopt;
  int bits = module.announced().bits;
  for (const int other : {2, 4, 8, module.announced().bits}) {
    if (module.find({".qweight"})->shape == Shape{ceil_div(module.cols * other, 32), module.rows})
      bits = other;
  }
  const Tensor& codes =
      module.take({".qweight"}, {DType::kI32}, {ceil_div(module.cols * bits, 32), module.rows});
  constexpr std::array kFormats = {"GPTQ int2", "GPTQ int4", "GPTQ int8"};
  Matrix matrix{module.rows, module.cols,
                Plane::packed(codes, module.rows, bits, Packing::kAlongRows).transposed(),
                kFormats.at(bits / 4)};
  const Quantization::Block block = take_groups(module, Packing::kAlongRows, matrix);
  // Adds one to every zero point. It is added to the packed 32-bit word as a whole, as the quantiser does,
  // because a zero point of 0 borrowed from the next field when it was stored minus one.
  if (module.announced().zeros_stored_less_one) matrix.zeros.word_offset = 0xFFFFFFFF / ((1U << bits) - 1);
  module.take_group_index(".g_idx", block.needs_group_index, matrix);
  check_gptq_label(module, matrix);
  return matrix;
}

}  // namespace telquel::schemes
