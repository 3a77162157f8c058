#include "checkpoint/plane.h"

#include <utility>

#include "base/numbers.h"

namespace telquel {

Plane Plane::of(const Tensor& tensor, int64_t cols) {
  return {tensor.bytes.data(), std::ssize(tensor.bytes), tensor.dtype, cols, 1};
}

Plane Plane::packed(const Tensor& tensor, int64_t words, int bits, Packing packing) {
  return {tensor.bytes.data(), std::ssize(tensor.bytes), DType::kU32, words, 1, packing, bits};
}

Plane Plane::transposed() const {
  Plane other = *this;
  std::swap(other.row_stride, other.col_stride);
  if (packing == Packing::kAlongCols) other.packing = Packing::kAlongRows;
  if (packing == Packing::kAlongRows) other.packing = Packing::kAlongCols;
  return other;
}

uint32_t Plane::field(int64_t row, int64_t col) const {
  const int shift = 5 - std::countr_zero(static_cast<unsigned>(bits));  // log2 of the fields in a word
  int64_t& along = packing == Packing::kAlongCols ? col : row;
  int64_t place = along & ((1 << shift) - 1);
  along >>= shift;
  if (packing == Packing::kAlongRowsAwq) place = place / 2 + place % 2 * 4;
  const uint32_t word =
      load_unaligned<uint32_t>(data + 4 * (row * row_stride + col * col_stride)) + word_offset;
  return word >> (place * bits) & ((1U << bits) - 1);
}

float Plane::at(int64_t row, int64_t col) const {
  if (packing != Packing::kNone) {
    return dtype == DType::kF4 ? e2m1_to_float(field(row, col)) : static_cast<float>(field(row, col));
  }
  const int64_t index = row * row_stride + col * col_stride;
  switch (dtype) {
    case DType::kF32:
      return load_unaligned<float>(data + 4 * index);
    case DType::kF16:
      return f16_to_float(load_unaligned<uint16_t>(data + 2 * index));
    case DType::kBf16:
      return bf16_to_float(load_unaligned<uint16_t>(data + 2 * index));
    case DType::kE4M3:
      return e4m3_to_float(load_unaligned<uint8_t>(data + index));
    case DType::kE5M2:
      return e5m2_to_float(load_unaligned<uint8_t>(data + index));
    case DType::kE8M0:
      return e8m0_to_float(load_unaligned<uint8_t>(data + index));
    case DType::kI8:
      return load_unaligned<int8_t>(data + index);
    case DType::kI32:
      return static_cast<float>(load_unaligned<int32_t>(data + 4 * index));
    case DType::kI64:
      return static_cast<float>(load_unaligned<int64_t>(data + 8 * index));
    default:  // schemes let no other type through
      return std::numeric_limits<float>::quiet_NaN();
  }
}

}  // namespace telquel
