#pragma once

#include <vector>

#include "program/program.h"

namespace telquel {

// A matrix product with its fused epilogue: output = function(linear · x) * (up · x) + addend. All but
// `linear` are optional.
struct Projection {
  const Linear* linear;
  Activation function = Activation::kNone;
  const Linear* up = nullptr;
  ValueId addend = kNoValue;
  ValueId output = kNoValue;
};

// Kernel fusion: consecutive nodes that a back end may run as one unit. Fusing never changes a bit of the
// results.
struct FusedGroup {
  enum Kind {
    kRows,         // row-wise nodes over the same rows, with no barrier between them
    kProjections,  // matrix products that share an input, with a following activation, GLU or addition
    kSingle,       // one node of any other kind
  };
  Kind kind;
  int64_t first_node;
  int64_t end_node;
  Rows rows;
  std::vector<Projection> projections;
  std::vector<ValueId> reads;   // for projections, the shared input comes first
  std::vector<ValueId> writes;  // excludes the intermediate values that fusion eliminates
};

std::vector<FusedGroup> fuse(const Program& program);

}  // namespace telquel
