#pragma once

#include <span>
#include <utility>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "program/program.h"

namespace telquel::verify {

// GGUF's converter reorders the rows of some weights, and so some activations have their values in another
// order than in transformers. Traces always use transformers' order.
class ColumnOrder {
 public:
  ColumnOrder() = default;  // transformers' own
  explicit ColumnOrder(std::vector<int32_t> places) : places_(std::move(places)) {}

  const std::vector<int32_t>& places() const { return places_; }
  std::vector<float> to_trace(std::span<const float> row) const;
  std::vector<float> from_trace(std::vector<float> row) const;

 private:
  std::vector<int32_t> places_;  // where each value is in a trace's row; empty if none has moved
};

// Returns the order of each value of a program that was built from `checkpoint`, indexed by ValueId.
std::vector<ColumnOrder> column_orders(const Program& program, const Checkpoint& checkpoint);

}  // namespace telquel::verify
