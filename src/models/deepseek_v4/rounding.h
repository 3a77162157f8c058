#pragma once

#include "models/deepseek_v4/settings.h"

// The three roundings that DeepSeek applies at inference, and trained the model with.

namespace telquel::deepseek {

// Says how the input of an FP8 or FP4 matrix is rounded. A pass over the program does it, when asked.
void mark_input_rounding(Matrix& matrix);

// These two give their input back unless the published rounding was asked for.
Value round_entry(const Graph& g, std::string_view name, Value x, const Settings& c);
Value round_for_index(const Graph& g, std::string_view name, Value x, const Settings& c);

}  // namespace telquel::deepseek
