#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "program/ops.h"

namespace telquel {

// The properties of an op. Fusion, memory planning, splitting and the other passes consult these instead of
// the op's type, so they handle a new op without changes. The pointers refer to the op's own members.
struct OpTraits {
  // What one row of the output depends on, besides the weights.
  enum Dependence {
    kOtherRows,  // other rows of the batch, or earlier tokens through a cache
    kBatchRow,   // the same row of the inputs and of the Batch: its token, its position or a host input
    kOwnRow,     // the same row of the inputs alone, so the op can run on any subset of the rows
  };
  // The kind of work, which decides what a step costs and what is worth fusing.
  enum Work {
    kVector,         // a few operations for each value
    kLookup,         // reads one row of its table for each token
    kProduct,        // multiplies every token by each of `matrices`
    kRoutedProduct,  // multiplies a token by the experts that a Route, the second input, picks
    kAttention,      // scores cached keys, so its cost grows with the context
    kRecurrence,     // updates a large state for each token, in place of attention
  };
  struct CacheRead {
    CacheId cache;
    CacheForm form;  // the form that the op's kernels assume; the cache must be declared with it
  };

  Dependence dependence;
  Work work;
  std::vector<const Matrix*> matrices;       // the operands of matrix products
  std::vector<const Matrix*> other_weights;  // tables, biases and other vectors
  // Tables that stay in their files on the host, whatever the device. They are not among weights().
  std::vector<const Matrix*> mapped_tables;
  std::vector<CacheRead> caches_read;
  std::vector<CacheId> caches_written;  // the node that writes a cache is its owner
  std::optional<int32_t> rotary;        // the op's RoPE table, as an index into Program::rotaries
  int64_t query_heads = 0;              // non-zero only for attention ops
  bool chooses = false;  // the output selects experts or keys, so a NaN in the inputs may not show in it

  bool is_row_wise() const { return dependence != kOtherRows; }
  bool multiplies() const { return work == kProduct || work == kRoutedProduct; }
  // Returns all of the op's weights: `matrices`, followed by `other_weights`.
  std::vector<const Matrix*> weights() const;
};

// There is no default: an op that op_traits.cc does not describe fails to compile.
OpTraits traits(const Op& op);

}  // namespace telquel
