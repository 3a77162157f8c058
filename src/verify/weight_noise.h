#pragma once

#include <deque>
#include <random>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "program/program.h"

namespace telquel::verify {

// Adds noise of the size of the weights' quantisation errors to the disturbed copy of a sequence (see Drift),
// so that the tolerances allow for a reference that ran the original weights.
//
// Errors E in a matrix add E · x to its output. The noise is such a product too, with a random matrix of low
// rank whose rows and columns have the variances of E's. Like the real error, it therefore follows the size
// of each token's input, and is alike for tokens whose inputs are alike.
class WeightNoise {
 public:
  // Weights whose relative error is not well above `rounding` get no noise, as the tolerances cover them.
  // The noise is switched on by the rows that feed() puts in the Input slot `slot`.
  WeightNoise(double rounding, int32_t slot) : least_error_(1.5 * rounding), slot_(slot) {}

  // Returns the relative error of the op's weights, or 0 if they get no noise.
  double relative_error_of(const Op& op) const;

  // Appends `node` to `program` with its noise, all but the last node, which is returned. That one has the
  // output of `node`. This object must outlive the program.
  Node emit(Program& program, Node node);

  // Fills the slot for a step of `count` tokens. Each round has other noise.
  void feed(int round, int64_t count, std::vector<std::vector<float>>& inputs) const;

  const std::set<std::string_view>& formats() const { return formats_; }  // of the weights that got noise

 private:
  ValueId emit_product(Program& program, ValueId x, std::span<const double> by_column,
                       std::span<const double> by_row, int32_t layer);
  ValueId emit_relative(Program& program, ValueId x, double share, int32_t layer);
  Matrix random_signs(int64_t rows, std::span<const double> variances);

  double least_error_;
  int32_t slot_;
  std::mt19937 random_;
  std::deque<std::vector<float>> storage_;
  std::set<std::string_view> formats_;
};

}  // namespace telquel::verify
