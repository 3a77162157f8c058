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

void take_zeros(const Module& module, bool required, Matrix& matrix) {
  const Suffixes name = {".weight_zero_point"};
  if (!required && !module.has(name, {DType::kI32})) {
    module.skip(name);  // older exports store a symmetric scheme's zeros
    return;
  }
  const int bits = matrix.code_bits();
  if (matrix.codes.packing == Packing::kNone) {
    fail(ErrorCode::kUnsupported, "{}: {} is asymmetric int-quantized, which is not supported",
         module.checkpoint.path().string(), quote(module.name));
  }
  const Tensor& zeros = module.take(name, {DType::kI32}, {ceil_div(module.rows * bits, 32), matrix.groups()});
  matrix.zeros = Plane::packed(zeros, matrix.groups(), bits, Packing::kAlongRows);
  matrix.zero = 0;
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
  module.skip({".input_scale"});  // for integer inputs, which are never used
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
  take_zeros(module, block->needs_zeros, matrix);
  module.take_group_index(".weight_g_idx", block->needs_group_index, matrix);
  return matrix;
}

}  // namespace telquel::schemes
