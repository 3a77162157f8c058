#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "checkpoint/tensor.h"

namespace telquel {

// A two-dimensional view of stored numbers. Strides count elements.
struct Plane {
  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int64_t row_stride = 0;
  int64_t col_stride = 0;

  float at(int64_t row, int64_t col) const;
};

// Weights as the checkpoint stores them: `rows` outputs by `cols` inputs. A vector has one row.
struct Matrix {
  int64_t rows = 0;
  int64_t cols = 0;
  Plane codes;

  Matrix transposed() const;
  Matrix slice_rows(int64_t first, int64_t count) const;

  // The plain decoder, which defines the values that every kernel must reproduce.
  void decode_row(int64_t row, std::span<float> out) const;
  std::vector<float> decoded_row(int64_t row) const;

  std::string_view format() const;
  int64_t stored_bytes() const;
  // The part of the file between its first and last code.
  std::span<const std::byte> extent() const;
};

}  // namespace telquel
