#include "backends/cpu/repack.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/numbers.h"

namespace telquel::cpu {
namespace {

int repacked_bits(const Matrix& matrix) { return std::max(matrix.code_bits(), 4); }

template <class Element>
void copy_elements(const Plane& plane, int64_t first_row, int64_t rows, int64_t cols, int64_t out_stride,
                   ThreadPool& pool, Element* out) {
  constexpr int64_t kBand = 256 / sizeof(Element);  // rows that share the source's cache lines
  constexpr int64_t kRun = 8;
  pool.for_each(ceil_div(rows, kBand), [=](int64_t band) {
    for (int64_t first = 0; first < cols; first += kRun) {
      for (int64_t row = band * kBand; row < std::min(rows, (band + 1) * kBand); ++row) {
        const std::byte* from = plane.data + sizeof(Element) * (first_row + row) * plane.row_stride;
        for (int64_t col = first; col < std::min(cols, first + kRun); ++col) {
          out[row * out_stride + col] =
              load_unaligned<Element>(from + sizeof(Element) * col * plane.col_stride);
        }
      }
    }
  });
}

// The 8 by 8 transpose of nibbles is done for kWidth neighbouring words at once, so that the compiler
// vectorises it.
constexpr int kWidth = 16;
using NibbleSquares = std::array<std::array<uint32_t, kWidth>, 8>;

template <int kDistance, uint32_t kMask>
void swap_corners(NibbleSquares& words) {
  for (int i = 0; i < 8; ++i) {
    if ((i & kDistance) != 0) continue;
    for (int j = 0; j < kWidth; ++j) {
      const uint32_t difference = (words[i][j] >> (4 * kDistance) ^ words[i + kDistance][j]) & kMask;
      words[i + kDistance][j] ^= difference;
      words[i][j] ^= difference << (4 * kDistance);
    }
  }
}

// Transposes AWQ's packing. An AWQ word holds 4-bit weights of eight rows and one column, whereas the
// kernels' word holds eight columns of one row.
void transpose_awq(const Matrix& matrix, int64_t out_stride, ThreadPool& pool, uint32_t* out) {
  const int64_t words = ceil_div(matrix.rows, 8);
  pool.for_each(ceil_div(words, kWidth), [=](int64_t band) {
    const int64_t width = std::min<int64_t>(kWidth, words - band * kWidth);
    for (int64_t col = 0; col < matrix.cols; col += 8) {
      NibbleSquares squares{};
      for (int64_t i = 0; i < std::min<int64_t>(8, matrix.cols - col); ++i) {
        const std::byte* from = matrix.codes.data + 4 * ((col + i) * matrix.codes.col_stride +
                                                         matrix.first_row / 8 + band * kWidth);
        __builtin_prefetch(from + 4 * 16 * matrix.codes.col_stride);
        std::memcpy(squares[i].data(), from, 4 * width);
      }
      swap_corners<4, 0x0000FFFF>(squares);
      swap_corners<2, 0x00FF00FF>(squares);
      swap_corners<1, 0x0F0F0F0F>(squares);
      const int64_t first_row = band * kWidth * 8;
      for (int64_t i = 0; i < std::min<int64_t>(8 * kWidth, matrix.rows - first_row); ++i) {
        out[(first_row + i) * out_stride + col / 8] = squares[i % 8 / 2 + i % 2 * 4][i / 8];
      }
    }
  });
}

// Rewrites each row in place, permuting its codes into `order` and widening them from `from_bits` to
// `to_bits`.
void reorder_fields(const Matrix& matrix, std::span<const int32_t> order, int from_bits, int to_bits,
                    int64_t stride, ThreadPool& pool, uint32_t* rows) {
  pool.for_each(matrix.rows, [=](int64_t row) {
    uint32_t* words = rows + row * stride;
    const std::vector<uint32_t> source(words, words + stride);
    for (int64_t word = 0, col = 0; word < stride; ++word) {
      uint32_t fields = 0;
      for (int shift = 0; shift < 32 && col < matrix.cols; shift += to_bits, ++col) {
        const uint64_t bit = (order.empty() ? col : order[col]) * from_bits;
        fields |= (source[bit / 32] >> bit % 32 & ((1U << from_bits) - 1)) << shift;
      }
      words[word] = fields;
    }
  });
}

// Copies one code at a time. This is the slow fallback for packings without a special case.
void copy_fields(const Matrix& matrix, int64_t stride, ThreadPool& pool, uint32_t* out) {
  const int bits = matrix.code_bits();
  pool.for_each(matrix.rows, [=](int64_t row) {
    for (int64_t col = 0; col < matrix.cols; ++col) {
      out[row * stride + col * bits / 32] |= matrix.codes.field(matrix.first_row + row, col)
                                             << (col * bits % 32);
    }
  });
}

}  // namespace

bool is_row_major(const Matrix& matrix) {
  const Plane& codes = matrix.codes;
  return codes.col_stride == 1 && matrix.code_bits() >= 4 &&
         (codes.packing == Packing::kNone || codes.packing == Packing::kAlongCols);
}

void copy_row_major(const Plane& plane, int64_t first_row, int64_t rows, int64_t cols, ThreadPool& pool,
                    std::byte* out) {
  if (dtype_bits(plane.dtype) == 16) {
    copy_elements(plane, first_row, rows, cols, cols, pool, reinterpret_cast<uint16_t*>(out));
  } else {
    copy_elements(plane, first_row, rows, cols, cols, pool, reinterpret_cast<uint32_t*>(out));
  }
}

int64_t repacked_row_bytes(const Matrix& matrix) {
  const int64_t bits = matrix.cols * repacked_bits(matrix);
  return matrix.code_bits() >= 16 ? bits / 8 : 4 * ceil_div(bits, 32);
}

void repack(const Matrix& matrix, std::span<const int32_t> order, ThreadPool& pool, std::byte* out) {
  const Plane& codes = matrix.codes;
  const int bits = matrix.code_bits();
  if (bits >= 16) return copy_row_major(codes, matrix.first_row, matrix.rows, matrix.cols, pool, out);

  const int64_t stride = repacked_row_bytes(matrix) / 4;
  auto* words = reinterpret_cast<uint32_t*>(out);
  if (codes.packing == Packing::kNone) {
    pool.for_each(matrix.rows, [&](int64_t row) {
      std::memcpy(words + row * stride, codes.data + (matrix.first_row + row) * codes.row_stride,
                  matrix.cols);
    });
  } else if (codes.packing == Packing::kAlongCols) {
    copy_elements(codes, matrix.first_row, matrix.rows, ceil_div(matrix.cols * bits, 32), stride, pool,
                  words);
  } else if (codes.packing == Packing::kAlongRowsAwq && matrix.first_row % 8 == 0) {
    transpose_awq(matrix, stride, pool, words);
  } else {
    copy_fields(matrix, stride, pool, words);
  }
  if (!order.empty() || bits != repacked_bits(matrix))
    reorder_fields(matrix, order, bits, repacked_bits(matrix), stride, pool, words);
}

}  // namespace telquel::cpu
