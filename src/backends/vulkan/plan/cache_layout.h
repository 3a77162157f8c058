#pragma once

#include <map>

#include "program/batch.h"
#include "program/program.h"

namespace telquel::vulkan {

// A cache has buffers of its own. A row is quads of values, and each head starts a new quad.
struct CacheLayout {
  int64_t head_dim;
  int64_t quads;
  int64_t quad_bytes;  // 16, or 8 in bf16
  bool transposed;     // a page holds its rows' first quads, and so on: a thread for each key then coalesces

  int64_t page_bytes() const { return kPageRows * quads * quad_bytes; }
};

// Of the caches that some node uses.
std::map<CacheId, CacheLayout> lay_out_caches(const Program& program, bool narrow);

}  // namespace telquel::vulkan
