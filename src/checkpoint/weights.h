#pragma once

#include <string_view>

#include "checkpoint/checkpoint.h"
#include "checkpoint/matrix.h"

namespace telquel {

// How an unquantised matrix is stored. Quantised schemes each have their own way.
enum class Layout { kOutputsByInputs, kInputsByOutputs };

bool has_matrix(Checkpoint& checkpoint, std::string_view module);

// The weights of `module`, such as "model.layers.0.mlp.up_proj", in whichever scheme they are stored.
Matrix take_matrix(Checkpoint& checkpoint, std::string_view module, int64_t rows, int64_t cols,
                   Layout layout = Layout::kOutputsByInputs);

// A one-dimensional tensor, as a matrix of one row.
Matrix take_vector(Checkpoint& checkpoint, std::string_view name, int64_t size);

}  // namespace telquel
