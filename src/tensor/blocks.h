#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/tensor.h"

// GGUF's quantised types. A row is cut into blocks of consecutive columns, and a block holds both its codes
// and their scales. blocks.cc shows each type's layout.

namespace telquel {

constexpr bool is_block_type(DType dtype) { return dtype >= DType::kQ4_0; }

struct BlockLayout {
  int64_t cols;
  int64_t bytes;
  // Dequantises one weight of a block. This is slow, and defines the values that every kernel must reproduce.
  float (*weight)(const std::byte* block, int col);
};

const BlockLayout& block_layout(DType dtype);  // for a block type only

// The bytes that hold `count` elements of any type. For a block type, `count` is a whole number of blocks.
int64_t bytes_of(DType dtype, int64_t count);

}  // namespace telquel
