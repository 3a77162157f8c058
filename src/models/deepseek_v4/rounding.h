#pragma once

#include "models/deepseek_v4/settings.h"

// DeepSeek V4 was trained and is served with three kinds of activations rounded: matrix inputs, cache
// entries, and the indexer's queries and keys.

namespace telquel::deepseek {

// Records how the input of an FP8 or FP4 matrix is rounded. round_fp8_inputs() applies the rounding, if the
// user asks for it.
void mark_input_rounding(Matrix& matrix);

// These round a cache entry, and an indexer's query or key. Both return `x` unchanged unless the
// published_rounding option is set.
Value round_entry(const Graph& g, std::string_view name, Value x, const Settings& c);
Value round_for_index(const Graph& g, std::string_view name, Value x, const Settings& c);

}  // namespace telquel::deepseek
