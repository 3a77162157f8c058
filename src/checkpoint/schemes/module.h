#pragma once

#include <optional>
#include <string>

#include "checkpoint/checkpoint.h"
#include "tensor/matrix.h"

namespace telquel::schemes {

using Suffixes = std::initializer_list<std::string_view>;
using DTypes = std::initializer_list<DType>;

inline constexpr std::initializer_list<DType> kFloats = {DType::kF32, DType::kBf16, DType::kF16};

// The tensors of one linear layer, by suffix. Of several spellings, the first that is stored is used.
struct Module {
  Checkpoint& checkpoint;
  std::string_view name;
  int64_t rows;
  int64_t cols;
  // Found once, as the schemes try dozens of spellings for each of up to a hundred thousand modules.
  std::ranges::subrange<Checkpoint::Entries::const_iterator> tensors = checkpoint.starting_with(name);

  const Quantization& announced() const { return checkpoint.quantization(); }
  const Tensor* find(Suffixes spellings) const;
  bool has(Suffixes spellings, DTypes dtypes) const;
  void skip(Suffixes spellings) const;
  void skip_if_zero(Suffixes spellings) const;  // if it is stored, with no bit set
  bool is_skipped(Suffixes spellings) const;

  // Each throws, naming the tensor, if it is missing or has another type or shape.
  const Tensor& take(Suffixes spellings, DTypes dtypes) const;
  const Tensor& take(Suffixes spellings, DTypes dtypes, const Shape& shape) const;
  float take_scalar(Suffixes spellings) const;

  // The block that the config announces for a grid of this many scales. A scale per row needs no
  // announcement, unless groups are announced instead.
  std::optional<Quantization::Block> block_for(int64_t grid_rows, int64_t grid_cols) const;
  [[noreturn]] void reject_scale_shape(const Tensor& scales) const;

  // Sets matrix.group_of_col, unless the groups are in their usual order.
  void take_group_index(std::string_view suffix, bool required, Matrix& matrix) const;
};

// A scheme opens a module that it recognises by its tensors, and returns nothing for any other.
std::optional<Matrix> open_fp8(const Module& module);
std::optional<Matrix> open_fp4(const Module& module);
std::optional<Matrix> open_awq(const Module& module);
std::optional<Matrix> open_gptq(const Module& module);
std::optional<Matrix> open_compressed_integers(const Module& module);

}  // namespace telquel::schemes
