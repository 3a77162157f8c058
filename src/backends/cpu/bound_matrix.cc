#include "backends/cpu/bound_matrix.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/numbers.h"

namespace telquel::cpu {

BoundMatrix::BoundMatrix(const Step& step, const Matrix& matrix)
    : step_(&step), matrix_(&matrix), choice_(choose_kernel(step.kernels, matrix, step.allows_bf16())) {}

// The kernel's workspace is followed by room for one strip of dequantised weights, and for a padded copy of
// one strip of blocks.
int64_t BoundMatrix::workspace_bytes() const {
  const int64_t padded =
      matrix_->is_in_blocks()
          ? bytes_of(matrix_->codes.dtype, kStripRows * matrix_->codes.row_stride + kLongestChunk)
          : 0;
  return int64_t{sizeof(ProductWorkspace)} + decoded_bytes() + round_up(padded, 64);
}

int64_t BoundMatrix::decoded_bytes() const {
  return choice_.decodes_first ? 4 * (kStripRows * matrix_->cols + kLongestChunk) : 0;
}

// The kernels read past the end of a row of blocks that is not whole chunks. After the matrix's last rows
// there might be unmapped memory or NaNs, so this points `product` at a copy of the strip that is followed by
// zeros.
void BoundMatrix::pad_blocks(Product& product) const {
  const Plane& plane = matrix_->codes;
  const int64_t multiple = choice_.decodes_first ? kLongestChunk : choice_.kernel->column_multiple;
  const int64_t row_bytes = product.weights.row_bytes, start = product.first_row * row_bytes;
  const int64_t read =
      (product.rows - 1) * row_bytes + bytes_of(plane.dtype, round_up(matrix_->cols, multiple));
  const int64_t end = std::min(plane.bytes, (stored_.first_row + matrix_->rows) * row_bytes);
  if (start + read <= end) return;
  std::byte* copy = reinterpret_cast<std::byte*>(product.workspace + 1) + decoded_bytes();
  std::fill(std::copy(plane.data + start, plane.data + end, copy), copy + read, std::byte{});
  product.weights.codes = copy;
  product.first_row = 0;
}

// Dequantises the strip, and points `product` at the result.
void BoundMatrix::decode(const Strip& strip, Product& product) const {
  const int64_t cols = matrix_->cols;
  auto* decoded = reinterpret_cast<float*>(product.workspace + 1);
  for (int64_t row = 0; row < strip.rows; ++row) {
    if (matrix_->is_in_blocks()) {
      const std::byte* blocks = product.weights.codes + (product.first_row + row) * product.weights.row_bytes;
      step_->kernels.dequantise_blocks(matrix_->codes.dtype, blocks, cols, decoded + row * cols);
    } else {
      matrix_->decode_row(strip.first_row + row, {decoded + row * cols, static_cast<size_t>(cols)});
    }
  }
  product.weights = {reinterpret_cast<const std::byte*>(decoded), 4 * cols, cols, Codes::kF32};
  product.upcoming = product.weights.codes;
  product.first_row = 0;
  if (!matrix_->is_in_blocks()) product.epilogue.scale = 1;  // decode_row() has applied the factor
}

bool BoundMatrix::packs_like(const BoundMatrix& other) const {
  return choice_.kernel->pack == other.choice_.kernel->pack && choice_.order == other.choice_.order;
}

void BoundMatrix::pack(const float* x, int64_t token, int64_t tokens, std::byte* packed) const {
  choice_.kernel->pack(
      {x, matrix_->cols, choice_.order.empty() ? nullptr : choice_.order.data(), token, tokens, packed});
}

// Whether the matrix's codes or scales include a NaN. The kernels would read E4M3's NaN as 480 and E8M0's as
// a large number, so a separate scan is needed. A scan at load would take seconds for a large model, and
// would read experts that may never be used. Instead, each strip is scanned during the first step that uses
// the matrix, when the strip is being read anyway. That one step covers all of the matrix's rows.
bool BoundMatrix::has_nan_codes(const Strip& strip) const {
  const std::atomic_ref first_step(first_step_);
  const std::atomic_ref has_nan(has_nan_);
  if (first_step.load(std::memory_order_relaxed) == 0)
    first_step.store(step_->number, std::memory_order_relaxed);
  if (first_step.load(std::memory_order_relaxed) != step_->number)
    return has_nan.load(std::memory_order_relaxed);

  const Weights& weights = stored_.weights;
  bool found = false;
  if (weights.type == Codes::kE4M3)
    found = has_non_finite({codes(strip.first_row), codes(strip.first_row + strip.rows)}, DType::kE4M3);
  if (const Scales& scales = weights.scales; scales.bytes_each == 1) {
    const int64_t first = weights.first_group_row + stored_.first_row + strip.first_row;
    const std::span rows(scales.data + first / scales.rows_each * scales.row_bytes,
                         scales.data + ((first + strip.rows - 1) / scales.rows_each + 1) * scales.row_bytes);
    found = found || has_non_finite(rows, matrix_->scales.dtype);
  }
  if (found) has_nan.store(true, std::memory_order_relaxed);
  return found;
}

void BoundMatrix::multiply(const Strip& strip, Epilogue epilogue, const std::byte* upcoming,
                           std::byte* workspace) const {
  if (!stored_.row_scales.empty()) epilogue.row_scales = &stored_.row_scales[strip.first_row];
  epilogue.scale = has_nan_codes(strip) ? NAN : matrix_->factor;
  Product product{
      .weights = stored_.weights,
      .first_row = stored_.first_row + strip.first_row,
      .rows = strip.rows,
      .packed = strip.packed,
      .tokens = strip.tokens,
      .packed_tokens = strip.packed_tokens,
      .epilogue = epilogue,
      .upcoming = upcoming,
      .spare_caches = step_->spare_caches,
      .workspace = reinterpret_cast<ProductWorkspace*>(workspace),
  };
  if (matrix_->is_in_blocks()) pad_blocks(product);
  if (choice_.decodes_first) decode(strip, product);
  choice_.kernel->multiply(product);
}

}  // namespace telquel::cpu
