#pragma once

#include <vector>

#include "program/program.h"

namespace telquel {

// output = f(linear · x) * (up · x) + addend, with each part but the first optional.
struct Projection {
  const Linear* linear;
  Activation function = Activation::kNone;
  const Linear* up = nullptr;
  ValueId addend = kNoValue;
  ValueId output = kNoValue;
};

// Kernel fusion: consecutive nodes that a back end may run as one unit. Fusing never changes the bits.
struct FusedGroup {
  enum Kind {
    kRows,         // row-wise nodes over the same rows, with no barrier between them
    kProjections,  // matrix products of one input, and what directly follows them
    kSingle,       // one node of any other kind
  };
  Kind kind;
  int64_t first_node;
  int64_t end_node;
  Rows rows;
  std::vector<Projection> projections;
  std::vector<ValueId> reads;   // for projections, the shared input comes first
  std::vector<ValueId> writes;  // values that were fused away are not among them
};

std::vector<FusedGroup> fuse(const Program& program);

}  // namespace telquel
