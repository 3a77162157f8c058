#include "tensor/plane.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/numbers.h"
#include "tensor/blocks.h"

namespace telquel {
namespace {

// Returns a mask of the bits that are all set in a NaN or an infinity of `dtype`, repeated to fill a 64-bit
// word. Returns 0 for the types that are not checked.
uint64_t special_bits(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return 0x7F800000'7F800000;
    case DType::kF16:
      return 0x7C007C00'7C007C00;
    case DType::kBf16:
      return 0x7F807F80'7F807F80;
    case DType::kE5M2:
      return 0x7C7C7C7C'7C7C7C7C;
    case DType::kE4M3:
    case DType::kE8M0:  // E8M0 has no sign bit, so its top bit must be set as well
      return 0x7F7F7F7F'7F7F7F7F;
    default:
      return 0;
  }
}

// Only a block's f16 scales can be NaN or infinite, and they then make each of its weights so.
bool has_non_finite_block(std::span<const std::byte> blocks, const BlockLayout& layout) {
  for (int64_t at = 0; at < std::ssize(blocks); at += layout.bytes) {
    if (!std::isfinite(layout.weight(&blocks[at], 0))) return true;
  }
  return false;
}

}  // namespace

bool has_non_finite(std::span<const std::byte> numbers, DType dtype) {
  if (is_block_type(dtype)) return has_non_finite_block(numbers, block_layout(dtype));
  const uint64_t mask = special_bits(dtype);
  if (mask == 0) return false;
  // Adding the lowest of the special bits carries into a number's top bit only if all of them are set.
  const uint64_t lowest = mask & ~(mask << 1);
  const uint64_t top = mask + lowest;
  const uint64_t ignored_top = dtype == DType::kE8M0 ? 0 : top;
  uint64_t carries = 0;
  constexpr size_t kBlock = 256;  // a fixed length, so that the compiler vectorises the loop
  const auto scan = [&](const std::byte* block) {
    uint64_t found = 0;
    for (size_t i = 0; i < kBlock; i += 8) {
      const auto word = load_unaligned<uint64_t>(block + i);
      found |= ((word & mask) + lowest) & (word | ignored_top);
    }
    carries |= found;
  };
  for (; numbers.size() >= kBlock; numbers = numbers.subspan(kBlock)) scan(numbers.data());
  std::array<std::byte, kBlock> rest{};
  std::ranges::copy(numbers, rest.begin());
  scan(rest.data());
  return (carries & top) != 0;
}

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
  if (is_block_type(dtype)) {
    const BlockLayout& block = block_layout(dtype);
    return block.weight(data + index / block.cols * block.bytes, static_cast<int>(index % block.cols));
  }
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
    default:  // checkpoint/schemes/ refuses every other type
      return std::numeric_limits<float>::quiet_NaN();
  }
}

}  // namespace telquel
