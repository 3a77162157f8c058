// FP8 codes with a scale per tensor, per row or per block. The scale multiplies, even when it is named _inv.

#include <algorithm>

#include "base/numbers.h"
#include "checkpoint/schemes/module.h"

namespace telquel::schemes {
namespace {

const Suffixes kWeightScale = {".weight_scale_inv", ".weight_scale", ".qscale_weight", ".scale"};
const Suffixes kInputScale = {".activation_scale", ".input_scale", ".qscale_act"};

void take_scales(const Module& module, Matrix& matrix) {
  const Tensor& scales =
      module.take(kWeightScale, {DType::kF32, DType::kBf16, DType::kF16, DType::kE8M0, DType::kU8});
  Shape grid = scales.shape;
  const bool all_in_blocks = module.announced().method == "fp8" && !module.announced().blocks.empty();
  if (std::ranges::count(grid, 1) == std::ssize(grid) && scales.dtype != DType::kU8 && !all_in_blocks) {
    matrix.factor = module.take_scalar(kWeightScale);
    return;
  }
  if (grid.size() == 1) grid = {grid[0], 1};
  if (grid.size() == 4 && grid[1] == 1 && grid[3] == 1) grid = {grid[0], grid[2]};
  if (grid.size() != 2) module.reject_scale_shape(scales);

  matrix.scales = Plane::of(scales, grid[1]);
  if (scales.dtype == DType::kU8) matrix.scales.dtype = DType::kE8M0;
  std::optional<Quantization::Block> block = module.block_for(grid[0], grid[1]);
  if (!block && matrix.scales.dtype == DType::kE8M0 &&
      grid == Shape{module.rows, ceil_div(module.cols, 32)}) {
    block = {1, 32};  // MXFP8
  }
  if (!block && !all_in_blocks && grid == Shape{module.rows, 1}) block = {1, 0};
  if (!block) module.reject_scale_shape(scales);
  matrix.scale_rows = block->rows;
  matrix.group_cols = block->cols;
}

std::optional<InputRounding> take_input_rounding(const Module& module, const Matrix& matrix) {
  const Quantization::Inputs inputs = module.announced().fp8_inputs;
  if (const Tensor* scale = module.find(kInputScale))
    return InputRounding{module.take_scalar(kInputScale), 0, scale->name};
  if (inputs == Quantization::Inputs::kStatic) {
    const char* suffix = module.announced().method == "fp8" ? ".activation_scale" : ".input_scale";
    return InputRounding{0, 0, std::string(module.name) + suffix};
  }
  if (inputs != Quantization::Inputs::kDynamic) return std::nullopt;
  return InputRounding{.group = matrix.group_cols};
}

}  // namespace

std::optional<Matrix> open_fp8(const Module& module) {
  const DTypes fp8 = {DType::kE4M3, DType::kE5M2};
  if (!module.has({".weight"}, fp8)) return std::nullopt;
  const Tensor& weight = module.take({".weight"}, fp8, {module.rows, module.cols});
  Matrix matrix{module.rows, module.cols, Plane::of(weight, module.cols),
                weight.dtype == DType::kE4M3 ? "FP8 E4M3" : "FP8 E5M2"};
  take_scales(module, matrix);
  matrix.input_rounding = take_input_rounding(module, matrix);
  return matrix;
}

}  // namespace telquel::schemes
