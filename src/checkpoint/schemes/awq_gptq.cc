// AWQ and GPTQ use the same tensor names, so the config tells them apart. Both store [inputs, outputs].

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"
#include "checkpoint/schemes/module.h"

namespace telquel::schemes {
namespace {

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
  matrix.zero = module.announced().zero_point_offset;
  return *block;
}

// Symmetric zero points are all the middle code, so they show which format the file is really in.
void check_gptq_label(const Module& module, const Matrix& matrix) {
  if (!module.announced().symmetric) return;
  const uint32_t middle = 1U << (matrix.codes.bits - 1);
  const uint32_t if_mislabelled = module.announced().zeros_stored_less_one ? middle + 1 : middle - 1;
  for (int64_t row = 0; row < std::min<int64_t>(matrix.rows, 64); ++row) {
    if (matrix.zeros.field(row, 0) != if_mislabelled) return;
  }
  const bool first = module.announced().zeros_stored_less_one;
  module.checkpoint.note(
      fmt::format("the config says {} but the symmetric zero points (qzeros) are those of {}; if the text is "
                  "garbled, set quantization_config.checkpoint_format={}",
                  first ? "gptq" : "gptq_v2", first ? "gptq_v2" : "gptq", first ? "gptq_v2" : "gptq"));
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
  // A one in every field, added to the whole word as the format's maker does: a zero borrows from its
  // neighbour.
  if (module.announced().zeros_stored_less_one) matrix.zeros.word_offset = 0xFFFFFFFF / ((1U << bits) - 1);
  module.take_group_index(".g_idx", block.needs_group_index, matrix);
  check_gptq_label(module, matrix);

  // Older exporters add a bias of zeros to every layer.
  const Tensor* bias = module.find({".bias"});
  if (bias != nullptr && std::ranges::count(bias->bytes, std::byte{0}) == std::ssize(bias->bytes))
    module.skip({".bias"});
  return matrix;
}

}  // namespace telquel::schemes
