#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace telquel {

// First every type that safetensors defines, so that a file with unused exotic tensors still opens. Then
// GGUF's block types (tensor/blocks.h), spelled as GGUF spells them.
enum class DType : uint8_t {
  kF32,
  kF16,
  kBf16,
  kF64,
  kC64,
  kBool,
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kU64,
  kI64,
  kE4M3,
  kE5M2,
  kE8M0,
  kE4M3Fnuz,
  kE5M2Fnuz,
  kF4,
  kE2M3,
  kE3M2,
  // NOLINTBEGIN(readability-identifier-naming)
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ8_0,
  kQ2_K,
  kQ3_K,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kIQ4_NL,
  kIQ4_XS,
  kMXFP4,
  kNVFP4,
  kIQ1_S,
  kIQ1_M,
  kIQ2_XXS,
  kIQ2_XS,
  kIQ2_S,
  kIQ3_XXS,
  kIQ3_S,
  // NOLINTEND(readability-identifier-naming)
};

inline constexpr std::array kBlockTypes = {
    DType::kQ4_0,  DType::kQ4_1,    DType::kQ5_0,  DType::kQ5_1,  DType::kQ8_0,    DType::kQ2_K,
    DType::kQ3_K,  DType::kQ4_K,    DType::kQ5_K,  DType::kQ6_K,  DType::kIQ4_NL,  DType::kIQ4_XS,
    DType::kMXFP4, DType::kNVFP4,   DType::kIQ1_S, DType::kIQ1_M, DType::kIQ2_XXS, DType::kIQ2_XS,
    DType::kIQ2_S, DType::kIQ3_XXS, DType::kIQ3_S};

std::string_view dtype_name(DType dtype);
// For a block type, this is the width of a code, without its share of the scales: see bytes_of().
int dtype_bits(DType dtype);
std::optional<DType> find_dtype(std::string_view name);  // among safetensors' types

using Shape = std::vector<int64_t>;
std::string format_shape(const Shape& shape);

// A row-major tensor whose bytes are in a mapped file. The bytes need not be aligned.
struct Tensor {
  std::string name;
  DType dtype;
  Shape shape;
  std::span<const std::byte> bytes;
};

}  // namespace telquel
