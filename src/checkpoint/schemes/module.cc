#include "checkpoint/schemes/module.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numbers.h"

namespace telquel::schemes {
namespace {

const Checkpoint::Entries::value_type* find_entry(const Module& module, Suffixes spellings) {
  for (const std::string_view suffix : spellings) {
    for (const auto& entry : module.tensors) {
      if (std::string_view(entry.first).substr(module.name.size()) == suffix) return &entry;
    }
  }
  return nullptr;
}

std::string stored_name(const Module& module, Suffixes spellings) {
  const auto* entry = find_entry(module, spellings);
  return entry != nullptr ? entry->first : std::string(module.name).append(*spellings.begin());
}

}  // namespace

const Tensor* Module::find(Suffixes spellings) const {
  const auto* entry = find_entry(*this, spellings);
  return entry != nullptr ? &entry->second.tensor : nullptr;
}

bool Module::has(Suffixes spellings, DTypes dtypes) const {
  const Tensor* tensor = find(spellings);
  return tensor != nullptr && std::ranges::count(dtypes, tensor->dtype) > 0;
}

void Module::skip(Suffixes spellings) const { checkpoint.skip(stored_name(*this, spellings)); }

void Module::skip_if_zero(Suffixes spellings) const {
  const auto* entry = find_entry(*this, spellings);
  if (entry == nullptr || entry->second.use != Checkpoint::Use::kUnexpected) return;
  const std::span<const std::byte> bytes =
      entry->second.fetch ? entry->second.fetch() : entry->second.tensor.bytes;
  if (std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes)) checkpoint.skip(entry->first);
}

bool Module::is_skipped(Suffixes spellings) const {
  const auto* entry = find_entry(*this, spellings);
  return entry != nullptr && entry->second.use == Checkpoint::Use::kSkipped;
}

const Tensor& Module::take(Suffixes spellings, DTypes dtypes) const {
  const Tensor& tensor = checkpoint.take(stored_name(*this, spellings));
  if (std::ranges::count(dtypes, tensor.dtype) > 0) return tensor;
  fail(ErrorCode::kUnsupported,
       "{}: tensor {} is stored as {}, which is not supported; here it is usually {}",
       checkpoint.path().string(), quote(tensor.name), dtype_name(tensor.dtype), dtype_name(*dtypes.begin()));
}

const Tensor& Module::take(Suffixes spellings, DTypes dtypes, const Shape& shape) const {
  const Tensor& tensor = take(spellings, dtypes);
  return tensor.shape == shape ? tensor : checkpoint.take(stored_name(*this, spellings), shape);
}

float Module::take_scalar(Suffixes spellings) const {
  const Tensor& tensor = take(spellings, {DType::kF32, DType::kBf16, DType::kF16, DType::kE8M0});
  if (std::ranges::count(tensor.shape, 1) != std::ssize(tensor.shape)) {
    fail(ErrorCode::kBadFile, "{}: tensor {} has shape {}, but it must be one number",
         checkpoint.path().string(), quote(tensor.name), format_shape(tensor.shape));
  }
  const float value = Plane::of(tensor, 1).at(0, 0);
  if (!std::isfinite(value))
    fail(ErrorCode::kBadFile, "{}: scale {} is {}", checkpoint.path().string(), quote(tensor.name), value);
  return value;
}

std::optional<Quantization::Block> Module::block_for(int64_t grid_rows, int64_t grid_cols) const {
  std::optional<Quantization::Block> found;
  for (const Quantization::Block& block : announced().blocks) {
    if (ceil_div(rows, block.rows) != grid_rows ||
        (block.cols == 0 ? 1 : ceil_div(cols, block.cols)) != grid_cols)
      continue;
    // If several declared blocks match, it is not known which one applies to this module. Zero points and a
    // group index are then required only if all of them require it.
    if (!found) found = block;
    if (block.cols != 0 && cols % block.cols == 0) found->cols = block.cols;
    found->needs_zeros &= block.needs_zeros;
    found->needs_group_index &= block.needs_group_index;
  }
  if (!found && grid_rows == rows && grid_cols == 1 &&
      std::ranges::none_of(announced().blocks,
                           [](const auto& block) { return block.rows == 1 && block.cols > 0; })) {
    found = {1, 0};
  }
  if (found && grid_cols == 1) found->cols = 0;
  return found;
}

void Module::reject_scale_shape(const Tensor& scales) const {
  std::string blocks;
  for (const Quantization::Block& block : announced().blocks) {
    blocks += fmt::format("{} {} x {}", blocks.empty() ? " in blocks of" : " or", block.rows,
                          block.cols == 0 ? cols : block.cols);
  }
  fail(ErrorCode::kBadFile, "{}: tensor {} has shape {}, which does not fit a {} x {} matrix{}",
       checkpoint.path().string(), quote(scales.name), format_shape(scales.shape), rows, cols, blocks);
}

void Module::take_group_index(std::string_view suffix, bool required, Matrix& matrix) const {
  if (find({suffix}) == nullptr && !required) return;
  const Tensor& index = take({suffix}, {DType::kI32}, {cols});
  bool usual = true;
  bool unset = true;  // compressed-tensors fills an unused index with -1
  for (int64_t col = 0; col < cols; ++col) unset &= load_unaligned<int32_t>(&index.bytes[4 * col]) == -1;
  for (int64_t col = 0; col < cols && !unset; ++col) {
    const auto group = load_unaligned<int32_t>(&index.bytes[4 * col]);
    if (group < 0 || group >= matrix.groups()) {
      fail(ErrorCode::kBadFile, "{}: tensor {} holds {} at {}, which is out of range: there are {} groups",
           checkpoint.path().string(), quote(index.name), group, col, matrix.groups());
    }
    usual &= group == matrix.group_of(col);
  }
  if (!usual) matrix.group_of_col = index.bytes.data();
}

}  // namespace telquel::schemes
