// The integer formats of compressed-tensors: pack-quantized, whose fields are offset by half their range,
// and int-quantized, which is plain two's complement.

#include "base/error.h"
#include "base/numbers.h"
#include "checkpoint/schemes/module.h"

namespace telquel::schemes {
namespace {

Matrix take_packed_codes(const Module& module) {
  const bool wide = module.find({".weight_packed"})->shape == Shape{module.rows, ceil_div(module.cols, 4)};
  const int bits = wide ? 8 : 4;
  const int64_t words = ceil_div(module.cols * bits, 32);
  const Tensor& codes = module.take({".weight_packed"}, {DType::kI32}, {module.rows, words});
  module.skip({".weight_shape"});
  return {.rows = module.rows,
          .cols = module.cols,
          .codes = Plane::packed(codes, words, bits, Packing::kAlongCols),
          .format = wide ? "int8" : "int4",
          .zero = 1 << (bits - 1)};
}

// Packed zero points are offset by half their range, as the codes are. Unpacked ones have the scales' shape.
void take_zeros(const Module& module, bool required, const Tensor& scales, Matrix& matrix) {
  const Suffixes name = {".weight_zero_point"};
  // take_matrix() has already marked an all-zero zero-point tensor as skipped, since symmetric schemes store
  // one. But a packed (I32) tensor is still needed, because a packed field of 0 means the lowest code, not
  // zero.
  const bool unused =
      module.find(name) == nullptr || (module.is_skipped(name) && !module.has(name, {DType::kI32}));
  if (unused && !required) return;
  if (matrix.codes.packing != Packing::kNone && !module.has(name, {DType::kI8})) {
    const int bits = matrix.code_bits();
    const Shape shape{ceil_div(module.rows * bits, 32), matrix.groups()};
    matrix.zeros =
        Plane::packed(module.take(name, {DType::kI32}, shape), shape[1], bits, Packing::kAlongRows);
    matrix.zero = 0;
    return;
  }
  const bool per_tensor = scales.shape.size() < 2;
  if (!per_tensor && matrix.scale_rows != 1) {
    fail(ErrorCode::kUnsupported, "{}: {} has zero points for blocks, which is not supported",
         module.checkpoint.path().string(), quote(module.name));
  }
  matrix.zeros = Plane::of(module.take(name, {DType::kI8}, scales.shape), per_tensor ? 0 : matrix.groups());
}

}  // namespace

std::optional<Matrix> open_compressed_integers(const Module& module) {
  Matrix matrix;
  if (module.has({".weight_packed"}, {DType::kI32})) {
    matrix = take_packed_codes(module);
  } else if (module.has({".weight"}, {DType::kI8})) {
    matrix = Matrix::dense(module.take({".weight"}, {DType::kI8}, {module.rows, module.cols}), module.rows,
                           module.cols);
    matrix.format = "int8";
  } else {
    return std::nullopt;
  }
  // These two tensors describe how to quantise the inputs to integers, and telquel does not use them.
  module.skip({".input_scale"});
  module.skip({".input_zero_point"});

  const Tensor& scales = module.take({".weight_scale"}, kFloats);
  const bool per_tensor = scales.shape.empty() || scales.shape == Shape{1};
  std::optional<Quantization::Block> block;
  if (per_tensor) block = module.block_for(module.rows, 1);
  if (scales.shape.size() == 2) block = module.block_for(scales.shape[0], scales.shape[1]);
  if (!block) module.reject_scale_shape(scales);
  matrix.group_cols = block->cols;
  matrix.scale_rows = per_tensor ? module.rows : block->rows;
  matrix.scales = Plane::of(scales, matrix.groups());
  take_zeros(module, block->needs_zeros, scales, matrix);
  module.take_group_index(".weight_g_idx", block->needs_group_index, matrix);
  return matrix;
}

}  // namespace telquel::schemes
