#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "formats/torch/archive.h"

namespace telquel::torch {

// A PyTorch tensor: a strided view of a storage. Every element has been checked to lie within the storage.
struct View {
  StorageReference storage;
  DType dtype;
  int64_t offset;  // the offset into the storage; this and the strides are in elements
  Shape shape;
  Shape strides;
  int64_t bytes;  // the size of a row-major copy

  int64_t element_bytes() const { return dtype_bits(dtype) / 8; }
  bool is_row_major() const;
  void copy_row_major(std::span<const std::byte> storage_bytes, std::span<std::byte> copy) const;
};

// Whether `value` is a call to one of PyTorch's functions that make tensors, supported or not.
bool is_tensor(Pickle::Value value);

// Returns the tensor that `call` would have built, or else the reason why it cannot be used, worded to follow
// the tensor's name in a message. Throws if the call's arguments are inconsistent.
std::variant<View, std::string> read_view(const Archive& archive, Pickle::Value call, std::string_view name);

}  // namespace telquel::torch
