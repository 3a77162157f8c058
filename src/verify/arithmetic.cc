#include "verify/arithmetic.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "program/op_traits.h"

namespace telquel::verify {
namespace {

struct Entry {
  std::string_view name;
  Rounding rounding;
};

// The relative RMS rounding error of each Arithmetic, in the enum's order. A single f32 rounding gives
// 2.6e-8, but the f32 entry is larger to allow for sums of thousands of terms.
constexpr auto kEntries = std::to_array<Entry>({
    {"f32", {7e-7}},
    {"f16", {2.1e-4}},
    {"bf16", {1.7e-3}},
    {"int8", {1.7e-3, 6e-3}},
    {"fp8", {1.7e-3, 2.7e-2}},
});

}  // namespace

std::string_view name_of(Arithmetic arithmetic) { return kEntries[static_cast<size_t>(arithmetic)].name; }

std::optional<Arithmetic> find_arithmetic(std::string_view name) {
  const auto* entry = std::ranges::find(kEntries, name, &Entry::name);
  if (entry == kEntries.end()) return std::nullopt;
  return static_cast<Arithmetic>(entry - kEntries.begin());
}

Arithmetic arithmetic_of(const Program& program, const ModelOptions& options) {
  if (options.fp8_activations || options.published_rounding) return Arithmetic::kFp8;
  if (std::ranges::any_of(program.caches, &CacheInfo::is_int8)) return Arithmetic::kInt8;
  if (options.precision == Precision::kF32 || options.devices == "reference") return Arithmetic::kF32;
  Arithmetic coarsest = Arithmetic::kF32;
  for (const Node& node : program.nodes) {
    for (const Matrix* matrix : traits(node.op).matrices) {
      if (options.precision == Precision::kInt8 && matrix->code_bits() <= 8) return Arithmetic::kInt8;
      if (matrix->codes.dtype != DType::kF32) coarsest = Arithmetic::kBf16;
    }
  }
  return coarsest;
}

std::string block_types_of(const Program& program) {
  std::set<std::string_view> names;
  for (const Node& node : program.nodes) {
    for (const Matrix* matrix : traits(node.op).weights()) {
      if (matrix->is_in_blocks()) names.insert(dtype_name(matrix->codes.dtype));
    }
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

Rounding rounding_of(Arithmetic arithmetic) { return kEntries[static_cast<size_t>(arithmetic)].rounding; }

Rounding rounding_between(Arithmetic a, Arithmetic b) {
  const Rounding first = rounding_of(a);
  const Rounding second = rounding_of(b);
  return {std::hypot(first.anywhere, second.anywhere), std::hypot(first.matrix_inputs, second.matrix_inputs)};
}

}  // namespace telquel::verify
