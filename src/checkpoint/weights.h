#pragma once

#include <string_view>

#include "checkpoint/checkpoint.h"
#include "checkpoint/matrix.h"

namespace telquel {

// Throws, naming the scheme, if the config announces one that is not covered.
void check_quantization(const Config& config);

// The weights of `module`, such as "model.layers.0.mlp.up_proj", however they are stored.
Matrix take_matrix(Checkpoint& checkpoint, std::string_view module, int64_t rows, int64_t cols);

// A one-dimensional tensor, as a matrix of one row.
Matrix take_vector(Checkpoint& checkpoint, std::string_view name, int64_t size);

}  // namespace telquel
