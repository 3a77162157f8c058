#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensor/tensor.h"

namespace telquel {

// How low-bit values (fields) are packed into 32-bit words. The first field takes the lowest bits.
enum class Packing : uint8_t {
  kNone,
  kAlongCols,
  kAlongRows,
  kAlongRowsAwq,  // like kAlongRows, but a word holds its rows in the order 0, 2, 4, 6, 1, 3, 5, 7
};

// A two-dimensional view of stored numbers: the codes, the scales or the zero points of a Matrix.
struct Plane {
  const std::byte* data = nullptr;
  int64_t bytes = 0;
  DType dtype = DType::kF32;  // when packed, kU32 for unsigned integer fields, or kF4
  int64_t row_stride = 0;     // in elements, or in words when packed
  int64_t col_stride = 0;
  Packing packing = Packing::kNone;
  int bits = 0;              // the width of a packed field
  uint32_t word_offset = 0;  // added to a whole word before its fields are read

  // Views `tensor` as rows of `cols` elements.
  static Plane of(const Tensor& tensor, int64_t cols);
  // Views `tensor` as rows of `words` 32-bit words, which hold fields of `bits` bits each.
  static Plane packed(const Tensor& tensor, int64_t words, int bits, Packing packing);

  explicit operator bool() const { return data != nullptr; }
  std::span<const std::byte> extent() const { return {data, static_cast<size_t>(bytes)}; }
  Plane transposed() const;

  uint32_t field(int64_t row, int64_t col) const;  // the raw bits of one field; for a packed plane only
  float at(int64_t row, int64_t col) const;
};

// Whether any of these numbers is a NaN or an infinity. This is about as fast as reading them.
bool has_non_finite(std::span<const std::byte> numbers, DType dtype);

}  // namespace telquel
