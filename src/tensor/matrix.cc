#include "tensor/matrix.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel {

Matrix Matrix::dense(const Tensor& tensor, int64_t rows, int64_t cols) {
  return {rows, cols, Plane::of(tensor, cols), dtype_name(tensor.dtype)};
}

Matrix Matrix::slice_rows(int64_t first, int64_t count) const {
  Matrix slice = *this;
  slice.first_row += first;
  slice.rows = count;
  return slice;
}

Matrix Matrix::slice_dense_cols(int64_t first, int64_t count) const {
  const int64_t skipped = bytes_of(codes.dtype, first * codes.col_stride);
  Matrix slice = *this;
  slice.codes.data += skipped;
  slice.codes.bytes -= skipped;
  slice.cols = count;
  return slice;
}

int64_t Matrix::groups() const { return group_cols == 0 ? 1 : ceil_div(cols, group_cols); }

int64_t Matrix::group_of(int64_t col) const {
  // g_idx was validated at load, but is clamped anyway: its mapped file may be overwritten, and the change is
  // detected only after the forward pass.
  if (group_of_col != nullptr)
    return std::min<int64_t>(load_unaligned<uint32_t>(group_of_col + 4 * col), groups() - 1);
  return group_cols == 0 ? 0 : col / group_cols;
}

int64_t Matrix::stored_bytes() const {
  if (is_in_blocks()) return bytes_of(codes.dtype, rows * cols);
  int64_t bits = rows * cols * code_bits();
  if (scales) bits += ceil_div(rows, scale_rows) * groups() * dtype_bits(scales.dtype);
  if (zeros) bits += rows * groups() * (zeros.packing == Packing::kNone ? 8 : zeros.bits);
  return bits / 8;
}

void Matrix::decode_row(int64_t row, std::span<float> out) const {
  row += first_row;
  if (is_in_blocks()) {
    const BlockLayout& layout = block_layout(codes.dtype);
    const std::byte* block = codes.data + bytes_of(codes.dtype, row * codes.row_stride);
    for (int64_t first = 0; first < cols; first += layout.cols, block += layout.bytes) {
      for (int col = 0; col < layout.cols; ++col) out[first + col] = layout.weight(block, col);
    }
  } else {
    for (int64_t col = 0; col < cols; ++col) out[col] = codes.at(row, col);
  }
  if (!scales && factor == 1) return;
  int64_t group = -1;
  float offset = 0;
  float scale = factor;
  for (int64_t col = 0; col < cols; ++col) {
    if (scales && group != group_of(col)) {
      group = group_of(col);
      offset = static_cast<float>(zero) + (zeros ? zeros.at(row, group) : 0);
      scale = scales.at(row / scale_rows, group) * factor;
    }
    out[col] = (out[col] - offset) * scale;
  }
}

std::vector<float> Matrix::decoded_row(int64_t row) const {
  std::vector<float> values(cols);
  decode_row(row, values);
  return values;
}

}  // namespace telquel
