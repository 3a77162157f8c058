#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/blocks.h"
#include "tensor/plane.h"

namespace telquel {

// How a layer's input activations are quantised in a checkpoint that was calibrated for FP8 inputs: x becomes
// scale * e4m3(x / scale).
struct InputRounding {
  std::optional<float> scale;  // a static scale; if unset, each group uses max |x| / 448
  int64_t group = 0;           // the columns that share a dynamic scale; 0 means the whole row
  // The name of the static scale's tensor, for error messages. If the tensor is missing, `scale` is 0.
  std::string scale_name;
  // Whether a group's scale is rounded up to a power of two. If so, max |x| is first raised to at least 1e-4.
  bool power_of_two = false;
};

// A weight matrix as the checkpoint stores it, quantised or not: `rows` outputs by `cols` inputs. A vector
// has one row. Every quantisation scheme is dequantised by a case of
//
//   W[n, k] = (codes[n, k] - zeros[n, g] - zero) * scales[n / scale_rows, g] * factor
//
// where the group g is group_of_col[k], or else k / group_cols, and absent planes are left out. The codes are
// the stored numbers, and `zeros` are the zero points.
//
// GGUF's block types keep their scales among the codes. For those, codes[n, k] is already the dequantised
// weight, the plane is row-major, and only `factor` applies.
struct Matrix {
  int64_t rows = 0;
  int64_t cols = 0;
  Plane codes;
  std::string_view format;  // a display name, such as "BF16" or "AWQ int4"

  Plane scales;
  int64_t scale_rows = 1;
  int64_t group_cols = 0;  // the columns that share a scale; 0 means the whole row
  Plane zeros;
  int zero = 0;
  float factor = 1;
  const std::byte* group_of_col = nullptr;  // GPTQ's g_idx: int32, each below groups()

  std::optional<InputRounding> input_rounding;
  int64_t first_row = 0;  // for a slice of rows, the index of its first row in the planes

  static Matrix dense(const Tensor& tensor, int64_t rows, int64_t cols);

  Matrix slice_rows(int64_t first, int64_t count) const;
  // For a matrix without a plane of scales. In blocks, `first` and `count` must be whole blocks.
  Matrix slice_dense_cols(int64_t first, int64_t count) const;

  bool is_in_blocks() const { return is_block_type(codes.dtype); }
  int64_t groups() const;
  int64_t group_of(int64_t col) const;
  int code_bits() const { return codes.packing == Packing::kNone ? dtype_bits(codes.dtype) : codes.bits; }
  int64_t stored_bytes() const;

  // Dequantises one row to f32. This is slow, and defines the values that every kernel must reproduce.
  void decode_row(int64_t row, std::span<float> out) const;
  std::vector<float> decoded_row(int64_t row) const;
};

}  // namespace telquel
