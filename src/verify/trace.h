#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/memory.h"
#include "tensor/plane.h"
#include "verify/arithmetic.h"
#include "verify/distribution.h"

// What an engine computed for one sequence. docs/reference/traces.md defines the file.

namespace telquel::verify {

inline constexpr std::string_view kTraceFormat = "telquel-trace";
inline constexpr std::string_view kTraceVersion = "1";
inline constexpr std::string_view kLogits = "logits";

// A tensor as rows of numbers.
struct Grid {
  Plane plane;
  int64_t width;

  std::vector<float> row(int64_t index) const;
};

struct TracedTap {
  std::string name;
  std::vector<int32_t> positions;  // the position of each row, ascending
  std::optional<Grid> values;      // for a tap with picks, the weight of each pick
  std::optional<Grid> picks;
  std::optional<Grid> margins;

  std::optional<int64_t> row_at(int64_t position) const;
  // A quarter of the typical norm of the tap's rows, as the floor for relative_error(). Without one, any
  // rounding in a row that is nearly zero would look large.
  double least_length() const;
};

// The first part of a tap's name that is a number, as in model.layers.3.mlp, or else -1.
int32_t layer_of(std::string_view name);

struct Sequence {
  std::vector<TokenId> ids;
  int64_t prompt_tokens = 0;        // the rest were generated
  std::optional<std::string> text;  // the text that the prompt was encoded from
  bool add_special_tokens = true;
};

struct Trace {
  std::string name;  // for messages
  std::string producer;
  std::string model;
  std::optional<Arithmetic> arithmetic;  // an oracle file may not show it
  Sequence sequence;
  std::vector<TracedTap> taps;  // in the order of computing
  std::optional<TracedTap> logits;
  std::map<int64_t, std::vector<RankedToken>> rankings;  // by position; an oracle file has only these
  Mapping bytes;

  const TracedTap* find(std::string_view tap) const;
  bool is_from_telquel() const { return producer.starts_with("telquel, "); }
  bool has_predictions() const { return logits || !rankings.empty(); }
  std::optional<Distribution> prediction(int64_t position) const;
};

// A trace or an oracle file, whichever it holds.
Trace open_trace(const Path& path);

Trace parse_trace(Mapping bytes, const std::string& name);

}  // namespace telquel::verify
