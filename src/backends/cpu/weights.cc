#include "backends/cpu/weights.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel::cpu {
namespace {

template <class Code>
void copy_row_major(const Matrix& matrix, ThreadPool& pool, std::byte* destination) {
  constexpr int64_t kBand = 64 / sizeof(Code);  // rows that share the source's cache lines
  auto* out = reinterpret_cast<Code*>(destination);
  const Plane& from = matrix.codes;
  pool.for_each(ceil_div(matrix.rows, kBand), [&](int64_t band) {
    for (int64_t first = 0; first < matrix.cols; first += 8) {
      for (int64_t row = band * kBand; row < std::min(matrix.rows, (band + 1) * kBand); ++row) {
        for (int64_t col = first; col < std::min(matrix.cols, first + 8); ++col) {
          out[row * matrix.cols + col] = load_unaligned<Code>(
              from.data + sizeof(Code) * (row * from.row_stride + col * from.col_stride));
        }
      }
    }
  });
}

void preload(std::span<const std::byte> bytes, ThreadPool& pool) {
  constexpr int64_t kPiece = int64_t{32} << 20;
  pool.for_each(ceil_div(std::ssize(bytes), kPiece), [&](int64_t i) {
    populate_file_pages(bytes.subspan(i * kPiece, std::min(kPiece, std::ssize(bytes) - i * kPiece)));
  });
}

}  // namespace

const MatrixKernel& kernel_for(const Kernels& kernels, const Matrix& matrix, bool round_inputs) {
  switch (matrix.codes.dtype) {
    case DType::kBf16:
      return round_inputs ? kernels.bf16 : kernels.bf16_in_f32;
    case DType::kF16:
      return kernels.f16;
    default:
      return kernels.f32;
  }
}

Weights WeightStore::bind(const Matrix& matrix) {
  const int64_t code_bytes = dtype_bits(matrix.codes.dtype) / 8;
  if (preload_) preload(matrix.extent(), pool_);
  if (matrix.codes.col_stride == 1)
    return {matrix.codes.data, matrix.codes.row_stride * code_bytes, matrix.cols};

  const Mapping& copy = copies_.emplace_back(Mapping::anonymous(matrix.rows * matrix.cols * code_bytes));
  copy.prefer_huge_pages();
  (code_bytes == 2 ? copy_row_major<uint16_t> : copy_row_major<uint32_t>)(matrix, pool_, copy.data());
  release_file_pages(matrix.extent());
  return {copy.data(), matrix.cols * code_bytes, matrix.cols};
}

}  // namespace telquel::cpu
