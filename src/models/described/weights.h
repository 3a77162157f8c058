#pragma once

#include "models/described/entry.h"
#include "models/graph.h"

// Takes the tensors that an entry names, with the sizes that it leaves out read from their shapes. `key` is
// the entry's key that gave the name, for errors.

namespace telquel::described {

const Tensor& find_tensor(const Graph& g, const Entry& entry, std::string_view key, std::string_view name);

// The shape of a module's weight, if that is a plain matrix.
const Shape& matrix_shape(const Graph& g, const Entry& entry, std::string_view key);

// A tensor of any shape that holds one row of numbers.
Matrix take_row(const Graph& g, const Entry& entry, std::string_view key, std::string_view name);

// A module's bias is used if it is stored.
std::optional<Matrix> take_bias(const Graph& g, std::string_view name, int64_t size);

// x through the linear module that `key` names.
Value project(const Graph& g, const Entry& entry, std::string_view key, Value x,
              std::optional<int64_t> width);

}  // namespace telquel::described
