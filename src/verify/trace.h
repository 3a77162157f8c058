#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/memory.h"
#include "tensor/plane.h"
#include "verify/arithmetic.h"
#include "verify/distribution.h"

// A trace holds the token ids, logits and activations that an engine computed for one sequence.
// docs/reference/traces.md defines the file format.

namespace telquel::verify {

inline constexpr std::string_view kTraceFormat = "telquel-trace";
inline constexpr std::string_view kTraceVersion = "1";
inline constexpr std::string_view kLogits = "logits";

// A tensor of the trace file, viewed as rows of `width` numbers.
struct Grid {
  Plane plane;
  int64_t width;

  std::vector<float> row(int64_t index) const;
};

struct TracedTap {
  std::string name;
  std::vector<int32_t> positions;  // the position of each row, ascending
  std::optional<Grid> values;      // the activations, or for a router the weight of each selected expert
  std::optional<Grid> picks;
  std::optional<Grid> margins;

  std::optional<int64_t> row_at(int64_t position) const;
  // Returns a quarter of the typical norm of the tap's rows, as the floor on relative_error()'s denominator.
  // Without a floor, any rounding in a row that is nearly zero would look large.
  double least_length() const;
};

// Returns the layer index in an activation's name, such as 3 for model.layers.3.mlp, or -1 if it has none.
int32_t layer_of(std::string_view name);

struct Sequence {
  std::vector<TokenId> ids;
  int64_t prompt_tokens = 0;        // the leading ids that are the prompt; the rest were generated
  std::optional<std::string> text;  // the text that the prompt was encoded from
  bool add_special_tokens = true;
};

struct Trace {
  std::string name;  // identifies the trace in messages
  std::string producer;
  std::string model;
  std::string block_types;               // see block_types_of()
  std::optional<Arithmetic> arithmetic;  // unset if an oracle file's precision cannot be inferred
  Sequence sequence;
  std::vector<TracedTap> taps;  // in the order in which the model computes them
  std::optional<TracedTap> logits;
  // The top-k tokens at each position. An oracle file has these instead of logits and taps.
  std::map<int64_t, std::vector<RankedToken>> rankings;
  Mapping bytes;

  const TracedTap* find(std::string_view tap) const;
  bool is_from_telquel() const { return producer.starts_with("telquel, "); }
  bool has_predictions() const { return logits || !rankings.empty(); }
  std::optional<Distribution> prediction(int64_t position) const;
};

// Opens `path` as a trace (safetensors) or as an oracle file (JSON lines), depending on its contents.
Trace open_trace(const Path& path);

Trace parse_trace(Mapping bytes, const std::string& name);

}  // namespace telquel::verify
