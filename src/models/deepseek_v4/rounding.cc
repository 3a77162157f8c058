#include "models/deepseek_v4/rounding.h"

#include <bit>

namespace telquel::deepseek {

void mark_input_rounding(Matrix& matrix) {
  const DType codes = matrix.codes.dtype;
  if (codes == DType::kE4M3 || codes == DType::kE5M2 || codes == DType::kF4)
    matrix.input_rounding = {.group = 128, .power_of_two = true};
}

Value round_entry(const Graph& g, std::string_view name, Value x, const Settings& c) {
  if (!g.options().published_rounding) return x;
  return g.emit(name, RoundToFp8{{.group = 64, .power_of_two = true}, c.rotary_dim}, {x}, x.width);
}

Value round_for_index(const Graph& g, std::string_view name, Value x, const Settings& c) {
  constexpr int64_t kGroup = 32;
  if (!g.options().published_rounding) return x;
  if (c.index_dim < kGroup || !std::has_single_bit<uint64_t>(c.index_dim))
    g.checkpoint().config().reject("index_head_dim", "a power of two from 32, for the published rounding");
  const Value spread = g.scope(name).emit("input", Hadamard{c.index_dim}, {x}, x.width);
  return g.emit(name, RoundToFp4{kGroup}, {spread}, x.width);
}

}  // namespace telquel::deepseek
