// GGUF keeps a module's weights in one tensor of any type, with the outputs as its rows. FP8 and NVFP4
// modules also have a tensor "scale", with one factor for the matrix or for each expert. The converter leaves
// out a scale of 1.

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "checkpoint/schemes/module.h"

namespace telquel::schemes {
namespace {

// llama.cpp's tools drop leading axes of size 1, so a matrix of one row may be stored as a vector.
Shape without_leading_ones(Shape shape) {
  shape.erase(shape.begin(), std::ranges::find_if(shape, [](int64_t size) { return size != 1; }));
  return shape;
}

const Tensor& take_weights(const Module& module, std::string_view suffix, const Shape& shape) {
  const Tensor* tensor = module.find({suffix});
  const DType dtype = tensor != nullptr && is_block_type(tensor->dtype) ? tensor->dtype : DType::kE4M3;
  const bool fits = tensor != nullptr && without_leading_ones(tensor->shape) == without_leading_ones(shape);
  return module.take({suffix}, {DType::kF16, DType::kBf16, DType::kF32, dtype}, fits ? tensor->shape : shape);
}

// Returns `count` numbers, or none if the module lacks the tensor.
std::vector<float> take_factors(const Module& module, std::string_view suffix, int64_t count) {
  if (module.find({suffix}) == nullptr) return {};
  const Tensor& tensor = module.take({suffix}, kFloats, {count});
  std::vector<float> factors = Matrix::dense(tensor, 1, count).decoded_row(0);
  for (const float factor : factors) {
    if (std::isfinite(factor)) continue;
    fail(ErrorCode::kBadFile, "{}: scale {} is {}", module.checkpoint.path().string(), quote(tensor.name),
         factor);
  }
  return factors;
}

}  // namespace

std::vector<Matrix> open_gguf_stack(const Module& module, int64_t count, int64_t parts) {
  const int64_t rows = parts * module.rows;
  const Tensor& whole = take_weights(module, ".weight",
                                     count == 1 ? Shape{rows, module.cols} : Shape{count, rows, module.cols});
  const std::vector<float> scales = take_factors(module, ".scale", count);
  // NVFP4's input scale is for quantising the inputs to 4 bits, which telquel never does.
  const std::vector<float> input_scales =
      whole.dtype == DType::kE4M3 ? take_factors(module, ".input_scale", count) : std::vector<float>();
  const size_t bytes = whole.bytes.size() / (count * parts);
  std::vector<Matrix> matrices;
  matrices.reserve(count * parts);
  for (int64_t i = 0; i < count * parts; ++i) {
    Matrix& matrix = matrices.emplace_back(Matrix::dense(
        {"", whole.dtype, {}, whole.bytes.subspan(i * bytes, bytes)}, module.rows, module.cols));
    if (whole.dtype == DType::kE4M3) matrix.format = "FP8 E4M3";
    if (!scales.empty()) matrix.factor = scales[i / parts];
    if (!input_scales.empty())
      matrix.input_rounding = InputRounding{input_scales[i / parts], 0, module.find({".input_scale"})->name};
  }
  return matrices;
}

Matrix open_gguf_table(const Module& module) {
  return Matrix::dense(take_weights(module, "", {module.rows, module.cols}), module.rows, module.cols);
}

}  // namespace telquel::schemes
