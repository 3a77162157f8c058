#pragma once

#include <cstdint>
#include <vector>

#include "tensor/matrix.h"

// Estimates how far a GGUF matrix's weights are from the original ones, without the original. A quantiser
// picks each block's scale so that the type's levels span the block's values. Rounding to levels that are one
// step apart leaves an error with a variance of step² / 12.

namespace telquel::verify {

// The root mean square (RMS) of the errors, divided by that of the weights. It is 0 for F32.
double relative_weight_error(const Matrix& matrix);

// The variance of the error in weight [n, k] is about by_row[n] * by_column[k]. The mean of `by_row` is 1.
struct ErrorVariances {
  std::vector<double> by_row;
  std::vector<double> by_column;
};

// Reads a sample of the blocks, which has some from every row and from every column.
ErrorVariances weight_error_variances(const Matrix& matrix);

}  // namespace telquel::verify
