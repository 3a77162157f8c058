#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace telquel {

// Every type that safetensors defines, so that a file with unused exotic tensors still opens.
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
};

std::string_view dtype_name(DType dtype);
int dtype_bits(DType dtype);
std::optional<DType> find_dtype(std::string_view name);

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
