#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <variant>
#include <vector>

#include "program/activation.h"
#include "program/cache_info.h"
#include "tensor/matrix.h"

namespace telquel {

// The ops that a model's forward pass is made of. Each maps f32 values of shape [tokens][width] to another
// such value, and its comment reads "(inputs, in order) -> output".
//
// To add an op, define it here and list it in Op. The compiler then asks for the rest: its traits in
// program/op_traits.cc, and a kernel in backends/reference/evaluator.h, backends/cpu/row_task.cc and
// backends/vulkan/plan/ops.cc. Prefer a new field in an existing op where that will do.

// () -> the table's row for each token, or for each position.
struct Embed {
  Matrix table;
  bool by_position = false;
};

inline constexpr int64_t kLongestNgram = 8;

// () -> for each hash head in turn, the row of a table that the token and those before it select. The first
// heads hash two tokens, as many more hash three, and so on up to multipliers.cols tokens:
//
//   hash = token * multipliers[0] XOR the token before * multipliers[1] XOR ...
//   row = offsets[head] + hash mod sizes[head]
//
// What lies before the text, or before an earlier `boundary` token, reads as `boundary`. The table can take
// tens of gigabytes, so every back end leaves it in its files and reads it on the host.
struct EmbedNgrams {
  std::vector<Matrix> shards;   // consecutive runs of the table's rows
  std::optional<Matrix> scale;  // one number, by which FP8 rows are multiplied
  Matrix multipliers;           // these three are vectors of I64
  Matrix sizes;
  Matrix offsets;
  int32_t boundary;

  int64_t tokens_hashed(int64_t head) const { return 2 + head / (sizes.cols / (multipliers.cols - 1)); }
};

// (keys, queries) -> one gate for each run of `group` values. With s = key · query / sqrt(group), it is
// sigmoid(sign(s) * sqrt(max(|s|, 1e-6))).
struct NgramGate {
  int64_t group;
};

// () -> the rows that the host supplies in Batch::inputs.
struct Input {
  int32_t slot;
};

// (x) -> RMSNorm or LayerNorm: (offset + weight) * x / sqrt(mean(x²) + epsilon) + bias, over each run of
// group() values. The weight and the bias may cover several runs, and are repeated along the row.
struct Norm {
  std::optional<Matrix> weight;
  std::optional<Matrix> bias;
  float epsilon;
  bool centred;            // subtracts the mean first, as LayerNorm does
  int64_t group_size = 0;  // 0 is the width of the weight
  float offset = 0;        // 1 in the models whose weights are stored centred on zero

  int64_t group() const { return group_size == 0 && weight ? weight->cols : group_size; }
};

// (x) -> weight · x + bias. With groups, x and the rows of the weights are each cut into that many runs,
// and each run of rows multiplies its own run of x.
struct Linear {
  Matrix weight;
  std::optional<Matrix> bias;
  int64_t groups = 1;

  Linear slice_outputs(int64_t first, int64_t count) const {
    Linear slice{weight.slice_rows(first, count)};
    if (bias) slice.bias = bias->slice_dense_cols(first, count);
    return slice;
  }
};

// (x) -> of each run of `period` values, `count` from `first`: a part of a fused projection.
struct Columns {
  int64_t first;
  int64_t count;
  int64_t period;
};

// (a, b) -> the values of a, and then those of b.
struct Concatenate {};

// (x) -> x quantised to FP8 and dequantised again, as the input of a matrix that was calibrated for that.
struct RoundToFp8 {
  InputRounding rounding;
  int64_t spared = 0;  // values at the end of the row that pass unchanged
};

// (x) -> the nearest E2M1 values, ties to even, under a scale for each group: the least power of two that
// is at least max |x| / 6.
struct RoundToFp4 {
  int64_t group;
};

// (x) -> the orthonormal Walsh-Hadamard transform of each run of `size` values, a power of two.
struct Hadamard {
  int64_t size;
};

// (x) -> f(x).
struct Activate {
  Activation function;
};

// (gate, up) -> a gated linear unit, such as SwiGLU: f(min(gate, limit)) * clamp(up, -limit, limit). With no
// function, it is a plain product. If `gate` is narrower than `up`, each of its values serves a run of
// consecutive values of `up`.
struct Glu {
  Activation function;
  float limit = std::numeric_limits<float>::infinity();

  bool clamps() const { return limit < std::numeric_limits<float>::infinity(); }
};

// (a, b) -> a + b.
struct Add {};

// (x) -> x * factor * (offset + weight). The weight is repeated along the row, so one number is a scalar.
struct Scale {
  float factor = 1;
  std::optional<Matrix> weight;
  float offset = 0;
};

// (x) -> rotary position embedding (RoPE): each head's values are rotated in pairs, by the row's position.
struct Rope {
  int32_t rotary;            // in Program::rotaries, with a frequency for each pair
  bool interleaved = false;  // pair i is values 2i and 2i + 1, rather than i and i + pairs
  int64_t nope_dims = 0;     // values at the start of each head, before its pairs
  bool inverse = false;
  int64_t trailing = 0;  // values at the end of each head, after its pairs
};

// (x) -> nothing. Stores each row in a cache, at the row's position. Where the cache has one row for several
// tokens, the last of them stores it.
struct Append {
  CacheId cache;
};

inline constexpr int64_t kLongestConvolution = 1024;

// () -> the causal convolution of each channel of a cache with its row of taps, + bias. The last tap meets
// the token's own row, each other tap is `dilation` rows before the next, and rows before the first are
// zeros. The cache's window reaches from the first tap to the last.
struct Conv {
  CacheId cache;
  Matrix taps;
  std::optional<Matrix> bias;
  int64_t dilation = 1;
};

// (x) -> f(the causal convolution of each channel of x with its row of taps), as in Conv. The recurrent cache
// holds the last taps - 1 rows of x. A recurrent layer uses this and not Conv, whose cache would keep
// hundreds of wide rows for rewinds that the layer's other state does not allow anyway.
struct RecurrentConv {
  CacheId state;
  Matrix taps;  // from 2 to kLongestRecurrentConv for each channel
  Activation function;
};

inline constexpr int64_t kLongestRecurrentConv = 8;
inline constexpr int64_t kWidestDeltaHead = 256;

// (queries, keys, values, a, b) -> linear attention by the gated delta rule (Gated DeltaNet). Queries and
// keys are [key_heads][key_dim], values and the output are [value_heads][value_dim], and a and b have one
// number for each value head. Each key head serves value_heads / key_heads consecutive value heads.
//
// A head's q and k are divided by sqrt(sum(x²) + 1e-6), and q also by sqrt(key_dim). Each value head has a
// state S of [key_dim][value_dim], which every token updates in this order:
//
//   S *= exp(-exp(a_log) * softplus(a + dt_bias))
//   S += k · (sigmoid(b) * (v - Sᵀ · k))ᵀ
//   output = Sᵀ · q
//
// Back ends use this plain recurrence in prefill too. The usual chunked form sums in another order, so the
// bits would depend on where a prompt is cut.
struct DeltaRule {
  CacheId state;  // [value_heads] of key_dim * value_dim
  Matrix a_log;   // these two have one number for each value head
  Matrix dt_bias;
  int64_t key_heads;
  int64_t value_heads;
  int64_t key_dim;  // these two are at most kWidestDeltaHead
  int64_t value_dim;
};

// (queries, picks if any) -> causal attention over the rows of the KV cache that are within its window. This
// is grouped-query attention: each key-value head serves heads / kv_heads consecutive query heads. Multi-head
// attention is the case kv_heads = heads, and multi-query attention the case kv_heads = 1.
//
// With picks, from SelectKeys, it is block-sparse: a token sees only the picked blocks of `block` rows, and
// the block that is still unfinished after it. The caches then have the form kPicked, and no window.
struct Attend {
  CacheId keys;
  CacheId values;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  float scale;
  // Later tokens do not see the first row of the cache. A draft head's row for a token is made from the
  // hidden state of the token before, so the first one stands for nothing.
  bool skips_first = false;
  int64_t block = 0;  // 0 without picks

  // The first row that the token at `position` sees.
  int64_t first_seen(int64_t position, int64_t window) const {
    return std::max<int64_t>(position + 1 - window, skips_first && position > 0 ? 1 : 0);
  }
};

// (queries, picks if any) -> DeepSeek V4's attention, in which each row of a cache is both key and value,
// for every head. One softmax covers the rows in the window of `recent`, the finished rows of `summaries`
// (those picked, or else all), and the head's attention sink, which is a score with no value.
struct AttendShared {
  CacheId recent;
  std::optional<CacheId> summaries;
  Matrix sinks;  // one for each head
  float scale;
};

inline constexpr int64_t kLargestBlock = 512;

// () -> for the last token of each block of tokens, the block's summary, and for other tokens zeros. In each
// channel that is the mean of the block's values, or with `softmax` the sum of values * softmax(scores +
// bias). With `overlaps` the caches and the bias are twice as wide as the result: their second halves pool as
// usual, together with the first halves of the block before.
struct Compress {
  struct Softmax {
    CacheId scores;
    Matrix bias;  // by position within the block
    bool overlaps;
  };
  CacheId values;
  int64_t block;
  std::optional<Softmax> softmax;

  bool overlaps() const { return softmax && softmax->overlaps; }
};

// (queries, head weights if any) -> the indices of the `count` best finished rows of `keys`, ascending, and
// then -1 if there are fewer. A key scores the sum over heads of weight * max(0, query · key). Of equal
// scores, the earlier wins.
struct SelectKeys {
  CacheId keys;
  int64_t heads;
  int64_t count;
};

inline constexpr int64_t kMostExperts = 4096;

// (logits, picks if any) -> the router of a mixture of experts: the indices of `count` experts, and then
// their weights. Without picks they are the top k by score + bias; of equals, the earlier wins. An expert's
// weight is its score times `scale`.
struct Route {
  enum Scoring { kSoftmax, kRootOfSoftplus };
  Scoring scoring;
  int64_t count;
  bool normalised;  // the chosen scores are divided by their sum
  float scale = 1;
  std::optional<Matrix> bias;
};

struct Expert {
  Matrix gate;
  Matrix up;
  Matrix down;

  int64_t stored_bytes() const { return gate.stored_bytes() + up.stored_bytes() + down.stored_bytes(); }
};

// (x, routes) -> the sum, in the routes' order, of down · (weight * glu(gate · x, up · x)).
struct Experts {
  std::vector<Expert> experts;  // all of one shape
  Glu glu;
  bool rounds_inputs = false;  // as each matrix's input_rounding says
};

// Hyper-connections keep n residual streams, one after another in a row.
inline constexpr int64_t kMostResidualStreams = 16;

// (x) -> n copies of x.
struct Repeat {
  int64_t copies;
};

// (logits) -> n weights for reading, which are sigmoid + epsilon. With `iterations`, there follow n for
// writing, which are 2 sigmoid, and an n by n matrix: a softmax by rows + epsilon, whose columns and rows
// are then normalised in turn (Sinkhorn). Each of these parts sees logits * scales[part] + base.
struct HyperConnectionWeights {
  Matrix base;
  Matrix scales;
  int64_t streams;
  int64_t iterations;
  float epsilon;
};

// (streams, weights) -> scale * the sum over i of read[i] * stream i. With `by_channel`, the weights
// are as wide as the streams, and each channel of each stream has its own.
struct HyperConnectionRead {
  bool by_channel = false;
  float scale = 1;
};

// (streams, weights, y) -> for each j, scale * write[j] * y + the sum over i of matrix[i][j] * stream i.
// Without `mixes`, the weights are only the n for writing, and the matrix is the identity.
struct HyperConnectionWrite {
  bool mixes = true;
  float scale = 1;
};

// (x) -> the rows of x that Batch::output_rows lists.
struct TakeOutputs {};

using Op = std::variant<Embed, EmbedNgrams, NgramGate, Input, Norm, Linear, Columns, Concatenate, RoundToFp8,
                        RoundToFp4, Hadamard, Activate, Glu, Add, Scale, Rope, Append, Conv, RecurrentConv,
                        DeltaRule, Attend, AttendShared, Compress, SelectKeys, Route, Experts, Repeat,
                        HyperConnectionWeights, HyperConnectionRead, HyperConnectionWrite, TakeOutputs>;

// For code that is about these particular ops. To ask what any op does, use traits() in program/op_traits.h.
template <class... Kinds>
bool is_any_of(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

}  // namespace telquel
