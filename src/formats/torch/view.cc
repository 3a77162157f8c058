#include "formats/torch/view.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/input_limits.h"

namespace telquel::torch {
namespace {

using Value = Pickle::Value;

constexpr int kMostWrappers = 4;

// The dtypes that have no storage class of their own. A pair of FP4 codes is read as one U8, which is what
// the quantisation schemes expect.
constexpr auto kUntypedDTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"float8_e4m3fn", DType::kE4M3},
    {"float8_e5m2", DType::kE5M2},
    {"float8_e8m0fnu", DType::kE8M0},
    {"float8_e4m3fnuz", DType::kE4M3Fnuz},
    {"float8_e5m2fnuz", DType::kE5M2Fnuz},
    {"float4_e2m1fn_x2", DType::kU8},
    {"uint16", DType::kU16},
    {"uint32", DType::kU32},
    {"uint64", DType::kU64},
});

struct Call {
  Value function;
  Value arguments;

  bool is(std::string_view name) const { return function.is_global("torch._utils", name); }
};

// Finds the call that builds the tensor inside an nn.Parameter, or inside a tensor with extra attributes. A
// Tensor subclass is not unwrapped, because it may give its stored values any meaning.
Call unwrap(Value value) {
  Call call{value[0], value[1]};
  for (int depth = 0; depth < kMostWrappers; ++depth) {
    const Value first = call.arguments[0];
    if ((call.is("_rebuild_parameter") || call.is("_rebuild_parameter_with_state")) &&
        first.kind() == Pickle::Kind::kCall) {
      call = {first[0], first[1]};
    } else if (call.function.is_global("torch._tensor", "_rebuild_from_type_v2")) {
      if (!call.arguments[1].is_global("torch", "Tensor")) return {call.arguments[1], call.arguments};
      call = {first, call.arguments[2]};
    }
  }
  return call;
}

std::optional<DType> find_untyped_dtype(Value global) {
  for (const auto& [name, dtype] : kUntypedDTypes) {
    if (global.is_global("torch", name)) return dtype;
  }
  return std::nullopt;
}

bool read_sizes(Value list, Shape& sizes) {
  if (list.kind() != Pickle::Kind::kList || list.size() > kHighestRank) return false;
  for (size_t i = 0; i < list.size(); ++i) sizes.push_back(list[i].integer().value_or(-1));
  return std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; });
}

// Sets view.bytes, and returns whether every element is within the storage.
bool measure(View& view) {
  if (std::ranges::count(view.shape, 0) > 0) {
    view.offset = 0;
    return true;
  }
  view.bytes = view.element_bytes();
  int64_t last = view.offset;
  for (size_t i = 0; i < view.shape.size(); ++i) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(view.bytes, view.shape[i], &view.bytes) ||
        __builtin_mul_overflow(view.shape[i] - 1, view.strides[i], &reach) ||
        __builtin_add_overflow(last, reach, &last)) {
      return false;
    }
  }
  return last < view.storage.bytes / view.element_bytes();
}

template <size_t Bytes>
std::byte* gather(const View& view, size_t axis, const std::byte* from, std::byte* to) {
  const bool innermost = axis + 1 == view.shape.size();
  for (int64_t i = 0; i < view.shape[axis]; ++i) {
    const std::byte* item = from + i * view.strides[axis] * Bytes;
    if (innermost) std::memcpy(to, item, Bytes);
    to = innermost ? to + Bytes : gather<Bytes>(view, axis + 1, item, to);
  }
  return to;
}

}  // namespace

bool View::is_row_major() const {
  int64_t expected = 1;
  for (size_t i = shape.size(); bytes > 0 && i-- > 0; expected *= shape[i]) {
    if (shape[i] > 1 && strides[i] != expected) return false;
  }
  return true;
}

// Call this only if the view is not row-major, which implies that it has at least one axis and one element.
void View::copy_row_major(std::span<const std::byte> storage_bytes, std::span<std::byte> copy) const {
  const int64_t size = element_bytes();
  const auto action = size == 1 ? gather<1> : size == 2 ? gather<2> : size == 4 ? gather<4> : gather<8>;
  action(*this, 0, storage_bytes.data() + offset * size, copy.data());
}

bool is_tensor(Value value) {
  const Value function = value[0];
  return value.kind() == Pickle::Kind::kCall && function[0].text().value_or("").starts_with("torch.") &&
         function[1].text().value_or("").starts_with("_rebuild_");
}

// The call's arguments are (storage, offset, shape, strides, requires_grad, hooks). _rebuild_tensor_v3 adds
// the dtype. An optional last argument holds the flags of a negated or conjugated view.
std::variant<View, std::string> read_view(const Archive& archive, Value call, std::string_view name) {
  const Call made = unwrap(call);
  if (made.is("_rebuild_meta_tensor_no_storage")) return "was saved from the meta device, and has no values";
  const bool untyped = made.is("_rebuild_tensor_v3");
  if (!untyped && !made.is("_rebuild_tensor_v2") && !made.is("_rebuild_tensor"))
    return fmt::format("is made by {}, which is not run; save it as a plain tensor",
                       made.function.describe());

  const Value arguments = made.arguments;
  if (arguments[untyped ? 7 : 6].size() > 0)
    return "is a negated or conjugated view; save it after resolve_neg() and resolve_conj()";
  const StorageReference storage = archive.read_reference(arguments[0]);
  const std::optional<DType> dtype = untyped ? find_untyped_dtype(arguments[6]) : storage.dtype;
  if (!dtype || !storage.dtype) {
    return fmt::format("has the type {}, which is not supported",
                       (storage.dtype ? arguments[6] : arguments[0][0][1]).describe());
  }
  View view{storage, *dtype, arguments[1].integer().value_or(-1)};
  if (view.offset < 0 || !read_sizes(arguments[2], view.shape) || !read_sizes(arguments[3], view.strides) ||
      view.shape.size() != view.strides.size()) {
    archive.damaged(fmt::format("tensor {} lacks a valid offset, shape or strides", quote(name)));
  }
  if (!measure(view)) {
    archive.damaged(fmt::format("tensor {}, of shape {}, reaches beyond the {} bytes of its storage",
                                quote(name), format_shape(view.shape), storage.bytes));
  }
  return view;
}

}  // namespace telquel::torch
