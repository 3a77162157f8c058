#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "checkpoint/matrix.h"
#include "program/activation.h"

namespace telquel {

// An op maps f32 values, each one row per token, to another such value. Inputs are named in order.

using LogId = int32_t;

// () -> the table's row for each token, or for each position.
struct Embed {
  Matrix table;
  bool by_position = false;
};

// (x) -> weight * x / sqrt(mean(x²) + epsilon) + bias, over each run of weight.cols values.
struct Norm {
  Matrix weight;
  std::optional<Matrix> bias;
  float epsilon;
  bool centred;  // subtracts the mean first, as LayerNorm does
};

// (x) -> weight · x + bias.
struct Linear {
  Matrix weight;
  std::optional<Matrix> bias;

  Linear slice_outputs(int64_t first, int64_t count) const {
    Linear slice{weight.slice_rows(first, count)};
    if (bias) slice.bias = bias->slice_dense_cols(first, count);
    return slice;
  }
};

// (x) -> x as a matrix with FP8 inputs sees it.
struct RoundToFp8 {
  InputRounding rounding;
};

// (x) -> f(x).
struct Activate {
  Activation function;
};

// (gate, up) -> f(gate) * up.
struct Glu {
  Activation function;
};

// (a, b) -> a + b.
struct Add {};

// (x) -> x with each head's values turned in pairs, by the row's position.
struct Rope {
  int32_t rotary;            // in Program::rotaries, with head_dim / 2 frequencies
  bool interleaved = false;  // pair i is values 2i and 2i + 1, rather than i and i + head_dim / 2
};

// (x) -> nothing. Stores each row in a log, at the row's position.
struct Append {
  LogId log;
};

// (queries) -> causal attention over the rows that the logs' pool can reach. Each key-value head serves
// heads / kv_heads consecutive query heads.
struct Attend {
  LogId keys;
  LogId values;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  float scale;
};

// (x) -> the rows of x that Batch::output_rows lists.
struct TakeOutputs {};

using Op =
    std::variant<Embed, Norm, Linear, RoundToFp8, Activate, Glu, Add, Rope, Append, Attend, TakeOutputs>;

}  // namespace telquel
