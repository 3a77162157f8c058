#pragma once

#include "base/numbers.h"
#include "program/batch.h"
#include "program/cache_layout.h"

namespace telquel::vulkan {

// A cache as the shaders address it. Each cache has buffers of its own. A row is a run of quads, which are
// groups of four values, and each head starts a new quad. In int8, a head's quads are followed by one more,
// which holds its f32 scale.
struct QuadLayout {
  int64_t head_dim;
  int64_t quads;       // in a row
  int64_t quad_bytes;  // 16, or 8 in bf16, or 4 in int8
  // A page is [quad][row] instead of [row][quad], so that loads coalesce when each thread scores one key.
  bool transposed;
  int64_t page_rows;

  static QuadLayout of(const CacheLayout& cache) {
    const int64_t head_quads = ceil_div(cache.head_dim, 4) + (cache.type == DType::kI8 ? 1 : 0);
    return {cache.head_dim, cache.heads * head_quads, 4 * dtype_bits(cache.type) / 8,
            cache.form == CacheForm::kKeys, cache.page_rows()};
  }

  int64_t page_bytes() const { return page_rows * quads * quad_bytes; }
};

}  // namespace telquel::vulkan
