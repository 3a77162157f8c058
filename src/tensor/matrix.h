#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/plane.h"

namespace telquel {

// How a checkpoint that was calibrated for FP8 inputs rounds them: x becomes scale * e4m3(x / scale).
struct InputRounding {
  std::optional<float> scale;  // or else max |x| / 448, over each group
  int64_t group = 0;           // columns; 0 is the whole row
  std::string scale_name;      // of the tensor, for a message; if that is missing, the scale is 0
  bool power_of_two = false;   // a group's scale is rounded up to one, and max |x| is at least 1e-4
};

// A weight matrix as the checkpoint stores it, quantised or not: `rows` outputs by `cols` inputs. A vector
// has one row. Every quantisation scheme is dequantised by a case of
//
//   W[n, k] = (codes[n, k] - zeros[n, g] - zero) * scales[n / scale_rows, g] * factor
//
// where the group g is group_of_col[k], or else k / group_cols, and absent planes are left out. The codes are
// the stored numbers, and `zeros` are the zero points.
struct Matrix {
  int64_t rows = 0;
  int64_t cols = 0;
  Plane codes;
  std::string_view format;  // for people, such as "BF16" or "AWQ int4"

  Plane scales;
  int64_t scale_rows = 1;
  int64_t group_cols = 0;  // 0 is the whole row
  Plane zeros;
  int zero = 0;
  float factor = 1;
  const std::byte* group_of_col = nullptr;  // GPTQ's g_idx: int32, each below groups()

  std::optional<InputRounding> input_rounding;
  int64_t first_row = 0;  // of a slice, within the planes

  static Matrix dense(const Tensor& tensor, int64_t rows, int64_t cols);

  Matrix slice_rows(int64_t first, int64_t count) const;
  Matrix slice_dense_cols(int64_t first, int64_t count) const;

  int64_t groups() const;
  int64_t group_of(int64_t col) const;
  int code_bits() const { return codes.packing == Packing::kNone ? dtype_bits(codes.dtype) : codes.bits; }
  int64_t stored_bytes() const;

  // Dequantises one row to f32. This is slow, and defines the values that every kernel must reproduce.
  void decode_row(int64_t row, std::span<float> out) const;
  std::vector<float> decoded_row(int64_t row) const;
};

}  // namespace telquel
