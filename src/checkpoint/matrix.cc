#include "checkpoint/matrix.h"

#include "base/numbers.h"

namespace telquel {

float Plane::at(int64_t row, int64_t col) const {
  const int64_t index = row * row_stride + col * col_stride;
  switch (dtype) {
    case DType::kF16:
      return f16_to_float(load_unaligned<uint16_t>(data + 2 * index));
    case DType::kBf16:
      return bf16_to_float(load_unaligned<uint16_t>(data + 2 * index));
    default:
      return load_unaligned<float>(data + 4 * index);
  }
}

Matrix Matrix::transposed() const {
  return {cols, rows, {codes.data, codes.dtype, codes.col_stride, codes.row_stride}};
}

Matrix Matrix::slice_rows(int64_t first, int64_t count) const {
  Matrix slice = *this;
  slice.rows = count;
  slice.codes.data += first * codes.row_stride * dtype_bits(codes.dtype) / 8;
  return slice;
}

void Matrix::decode_row(int64_t row, std::span<float> out) const {
  for (int64_t col = 0; col < cols; ++col) out[col] = codes.at(row, col);
}

std::vector<float> Matrix::decoded_row(int64_t row) const {
  std::vector<float> values(cols);
  decode_row(row, values);
  return values;
}

std::string_view Matrix::format() const { return dtype_name(codes.dtype); }

int64_t Matrix::stored_bytes() const { return rows * cols * dtype_bits(codes.dtype) / 8; }

std::span<const std::byte> Matrix::extent() const {
  const int64_t elements = (rows - 1) * codes.row_stride + (cols - 1) * codes.col_stride + 1;
  return {codes.data, static_cast<size_t>(elements * dtype_bits(codes.dtype) / 8)};
}

}  // namespace telquel
