#pragma once

#include "backends/cpu/kernels/vector.h"

// The scales and zero points of a matrix's groups of columns.

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr float kE4M3Unit = 256;  // widen_e4m3 gives values this many times too small

template <ScaleType kType>
TELQUEL_INLINE Vec load_scales(const std::byte* p) {
  if constexpr (kType == ScaleType::kF16) return load_f16(p);
  if constexpr (kType == ScaleType::kBf16) return as_floats(load_u16(p) << 16);
  if constexpr (kType == ScaleType::kE4M3) return widen_e4m3(p, 0) * kE4M3Unit;
  if constexpr (kType == ScaleType::kE8M0) return as_floats(load_u8(p) << 23);
  return load(p);
}

// Calls action<type>(), turning the run-time `type` into a template argument.
template <class Action>
TELQUEL_INLINE void with_scale_type(ScaleType type, const Action& action) {
  if (type == ScaleType::kE4M3) return action.template operator()<ScaleType::kE4M3>();
  if (type == ScaleType::kE8M0) return action.template operator()<ScaleType::kE8M0>();
  if (type == ScaleType::kF16) return action.template operator()<ScaleType::kF16>();
  if (type == ScaleType::kBf16) return action.template operator()<ScaleType::kBf16>();
  return action.template operator()<ScaleType::kF32>();
}

TELQUEL_INLINE const std::byte* scales_of(const Weights& weights, int64_t row) {
  const Scales& s = weights.scales;
  row += weights.first_group_row;
  return s.data + (s.rows_each > 1 ? row / s.rows_each : row) * s.row_bytes;
}

TELQUEL_INLINE const uint8_t* zeros_of(const Weights& weights, int64_t row, int64_t group) {
  if (weights.zeros == nullptr) return nullptr;
  return weights.zeros + (weights.first_group_row + row) * weights.groups + group;
}

// Whether loading a whole vector of scales from the row at `scales` might read past the end of all scales.
TELQUEL_INLINE bool is_near_end(const Scales& all, const std::byte* scales) {
  return all.end - scales < all.row_bytes + static_cast<int64_t>(sizeof(Vec));
}

// If a strip's scales are the last in memory, this points `product` at a copy of them that may be overread.
// That keeps the strip on the fastest code path, which matters for small matrices such as experts. The copy
// is in the workspace's panel, so this is only for the code paths that have no other use for it.
inline void pad_scales(Product& product) {
  Scales& scales = product.weights.scales;
  const std::byte* first = scales_of(product.weights, product.first_row);
  const std::byte* last = scales_of(product.weights, product.first_row + product.rows - 1);
  const int64_t bytes = last + scales.row_bytes - first;
  std::byte* copy = product.workspace->panel;
  if (!is_near_end(scales, last) || bytes + sizeof(Vec) > sizeof product.workspace->panel) return;
  __builtin_memcpy(copy, first, bytes);
  store(copy + bytes, Vec{});
  scales.data = copy - (first - scales.data);
  scales.end = copy + bytes + sizeof(Vec);
}

// Converts `count` of a row's scales to floats, writing zeros beyond the row's last group.
inline void widen_scales(const Weights& weights, int64_t row, int64_t first_group, int64_t count,
                         float* out) {
  const Scales s = weights.scales;
  const std::byte* p = scales_of(weights, row) + first_group * s.bytes_each;
  const int64_t real = weights.groups - first_group;
  const bool near_end = s.end - p < count * s.bytes_each + static_cast<int64_t>(sizeof(Vec));
  for (int64_t i = 0; i < count * s.bytes_each; i += kCacheLine)
    __builtin_prefetch(p + kStripRows * s.row_bytes + i, 0, 2);
  with_scale_type(s.type, [&]<ScaleType kType>() __attribute__((always_inline)) {
    int64_t i = 0;
    for (const int64_t plain = near_end        ? 0
                               : real >= count ? count
                                               : real - real % kLanes;
         i < plain; i += kLanes) {
      store(out + i, load_scales<kType>(p + i * s.bytes_each));
    }
    for (; i < count; i += kLanes) {
      const std::byte* from = p + i * s.bytes_each;
      std::byte padded[sizeof(Vec)] = {};
      if (near_end) __builtin_memcpy(padded, from, max(0, min(sizeof padded, s.end - from)));
      const Vec v = load_scales<kType>(near_end ? padded : from);
      store(out + i, lane_numbers() < static_cast<uint32_t>(max(real - i, 0)) ? v : Vec{});
    }
  });
}

// Prefetches the scales and zero points from `row` on, so that `fetches` calls of fetch() cover `rows` rows.
class GroupPrefetcher {
 public:
  GroupPrefetcher() = default;
  GroupPrefetcher(const Weights& weights, int64_t row, int64_t rows, int64_t fetches)
      : scales_(scales_of(weights, row)),
        zeros_(zeros_of(weights, row, 0)),
        scales_step_(parts(rows * weights.scales.row_bytes, weights.scales.rows_each * fetches)),
        zeros_step_(parts(rows * weights.groups, fetches)) {}

  TELQUEL_INLINE void fetch() {
    __builtin_prefetch(scales_ += scales_step_, 0, 2);
    if (zeros_ != nullptr) __builtin_prefetch(zeros_ += zeros_step_, 0, 2);
  }

 private:
  const std::byte* scales_ = nullptr;
  const uint8_t* zeros_ = nullptr;
  int64_t scales_step_ = 0;
  int64_t zeros_step_ = 0;
};

}  // namespace telquel::cpu::TELQUEL_BUILD
