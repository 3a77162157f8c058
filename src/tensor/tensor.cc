#include "tensor/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace telquel {
namespace {

struct DTypeInfo {
  std::string_view name;
  int bits;
};

// Each type's safetensors name and width in bits, in the order of the DType enum.
constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"F32", 32},        {"F16", 16}, {"BF16", 16},   {"F64", 64},    {"C64", 64},    {"BOOL", 8},
    {"U8", 8},          {"I8", 8},   {"U16", 16},    {"I16", 16},    {"U32", 32},    {"I32", 32},
    {"U64", 64},        {"I64", 64}, {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"F4", 4},   {"F6_E2M3", 6}, {"F6_E3M2", 6},
});
static_assert(kDTypes.size() == static_cast<size_t>(DType::kE3M2) + 1);

}  // namespace

std::string_view dtype_name(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }

int dtype_bits(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].bits; }

std::optional<DType> find_dtype(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace telquel
