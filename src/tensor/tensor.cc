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

// Each type's name and width in bits, in the order of the DType enum.
constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"F32", 32},        {"F16", 16},  {"BF16", 16},   {"F64", 64},    {"C64", 64},    {"BOOL", 8},
    {"U8", 8},          {"I8", 8},    {"U16", 16},    {"I16", 16},    {"U32", 32},    {"I32", 32},
    {"U64", 64},        {"I64", 64},  {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"F4", 4},    {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"Q4_0", 4},    {"Q4_1", 4},
    {"Q5_0", 5},        {"Q5_1", 5},  {"Q8_0", 8},    {"Q2_K", 2},    {"Q3_K", 3},    {"Q4_K", 4},
    {"Q5_K", 5},        {"Q6_K", 6},  {"IQ4_NL", 4},  {"IQ4_XS", 4},  {"MXFP4", 4},   {"NVFP4", 4},
    {"IQ1_S", 1},       {"IQ1_M", 1}, {"IQ2_XXS", 2}, {"IQ2_XS", 2},  {"IQ2_S", 2},   {"IQ3_XXS", 3},
    {"IQ3_S", 3},
});
static_assert(kDTypes.size() == static_cast<size_t>(kBlockTypes.back()) + 1);

}  // namespace

std::string_view dtype_name(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }

int dtype_bits(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].bits; }

std::optional<DType> find_dtype(std::string_view name) {
  for (size_t i = 0; i < static_cast<size_t>(kBlockTypes.front()); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace telquel
