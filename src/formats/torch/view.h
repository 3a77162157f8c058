#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "formats/torch/archive.h"

namespace telquel::torch {

// A tensor as PyTorch holds it. Every element has been checked to lie within the storage.
struct View {
  StorageReference storage;
  DType dtype;
  int64_t offset;  // this and the strides count elements
  Shape shape;
  Shape strides;
  int64_t bytes;  // of a row-major copy

  int64_t element_bytes() const { return dtype_bits(dtype) / 8; }
  bool is_row_major() const;
  void copy_row_major(std::span<const std::byte> storage_bytes, std::span<std::byte> copy) const;
};

// Whether `value` is a call to one of PyTorch's functions that make tensors, supported or not.
bool is_tensor(Pickle::Value value);

// The tensor that a call would have made, or else why it cannot be used: "is an object of ...".
// Throws if the call contradicts itself.
std::variant<View, std::string> read_view(const Archive& archive, Pickle::Value call, std::string_view name);

}  // namespace telquel::torch
