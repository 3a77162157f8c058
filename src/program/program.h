#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "program/ops.h"

namespace telquel {

using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;
inline constexpr int64_t kWholeSequence = std::numeric_limits<int32_t>::max();

// Which of a batch's rows a value holds.
enum class Rows { kTokens, kOutputs };

struct ValueInfo {
  std::string name;   // stable, and transformers' module path where there is one
  int64_t width = 0;  // 0 if nothing computes it
  Rows rows = Rows::kTokens;
  bool kept = false;  // readable after a step: the logits and the taps
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  ValueId output = kNoValue;
  int32_t layer = -1;  // -1 before and after the layers
};

// Sequence state: one row per token, only ever appended to.
struct LogInfo {
  std::string name;
  int64_t width;
  int32_t pool;
};

// Logs with the same reach share their page numbers.
struct PoolInfo {
  int64_t reach;  // the rows that a token reads, counting its own
};

// Pair i turns by position * frequencies[i], a product formed in f32 as the models were trained with.
struct Rotary {
  std::vector<float> frequencies;
  float magnitude = 1;
  // Makes far positions longer, to keep attention sharp among more keys.
  float growth = 0;
  int64_t growth_period = 1;

  float magnitude_at(int64_t position) const {
    const int64_t periods = position / growth_period;
    return magnitude * (1 + growth * std::log1p(static_cast<float>(periods)));
  }
};

// A model's forward pass as data. Its matrices are views of a Checkpoint, which must outlive it.
struct Program {
  std::vector<Node> nodes;  // in an order that can be run
  std::vector<ValueInfo> values;
  std::vector<LogInfo> logs;
  std::vector<PoolInfo> pools;
  std::vector<Rotary> rotaries;
  ValueId logits = kNoValue;
  int64_t max_context = 0;

  int64_t vocabulary() const { return values[logits].width; }
  int64_t layers() const { return std::ranges::max_element(nodes, {}, &Node::layer)->layer + 1; }
  int64_t reach(LogId log) const { return pools[logs[log].pool].reach; }
};

// Whether each row of the output depends on the same row of the inputs alone.
inline bool is_row_wise(const Op& op) {
  return !std::holds_alternative<Attend>(op) && !std::holds_alternative<TakeOutputs>(op);
}

}  // namespace telquel
