#pragma once

#include "models/described/entry.h"
#include "models/graph.h"

// These functions load the tensors that an entry of an architecture.json names. Sizes that the entry omits
// are read from the tensors' shapes. `key` is the entry's key that gave the name, for error messages.

namespace telquel::described {

const Tensor& find_tensor(const Graph& g, const Entry& entry, std::string_view key, std::string_view name);

// Returns the shape of the weight of the module that `key` names. Throws unless it is an unpacked matrix.
const Shape& matrix_shape(const Graph& g, const Entry& entry, std::string_view key);

// Loads a vector, which may be stored with extra axes of size 1.
Matrix take_row(const Graph& g, const Entry& entry, std::string_view key, std::string_view name);

// Loads a bias, or returns nothing if the checkpoint has no such tensor.
std::optional<Matrix> take_bias(const Graph& g, std::string_view name, int64_t size);

// Applies the linear module that `key` names to x. Without a `width`, the weight's shape gives it.
Value project(const Graph& g, const Entry& entry, std::string_view key, Value x,
              std::optional<int64_t> width);

}  // namespace telquel::described
