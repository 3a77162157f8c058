#include "checkpoint/weights.h"

#include "base/error.h"

namespace telquel {
namespace {

Matrix dense(const Checkpoint& checkpoint, const Tensor& tensor, int64_t rows, int64_t cols) {
  if (tensor.dtype != DType::kF32 && tensor.dtype != DType::kF16 && tensor.dtype != DType::kBf16) {
    fail(ErrorCode::kUnsupported, "{}: tensor {} is stored as {}; only F32, F16 and BF16 are supported",
         checkpoint.path().string(), quote(tensor.name), dtype_name(tensor.dtype));
  }
  return {rows, cols, {tensor.bytes.data(), tensor.dtype, cols, 1}};
}

}  // namespace

void check_quantization(const Config& config) {
  if (!config.has("quantization_config")) return;
  const Config quantization = config.child("quantization_config");
  fail(ErrorCode::kUnsupported, "{} is {}, which is not supported", quantization.where("quant_method"),
       quote(quantization.text("quant_method", "")));
}

Matrix take_matrix(Checkpoint& checkpoint, std::string_view module, int64_t rows, int64_t cols) {
  return dense(checkpoint, checkpoint.take(fmt::format("{}.weight", module), {rows, cols}), rows, cols);
}

Matrix take_vector(Checkpoint& checkpoint, std::string_view name, int64_t size) {
  return dense(checkpoint, checkpoint.take(name, {size}), 1, size);
}

}  // namespace telquel
