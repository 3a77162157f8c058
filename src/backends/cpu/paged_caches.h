#pragma once

#include <vector>

#include "base/os/memory.h"
#include "program/device.h"

namespace telquel::cpu {

// Where each cache lies within a page. A page holds all of its pool's caches, so memory fills from the front.
struct CacheLayout {
  // The first three are described in backends/cpu/kernels.h. The last is plain rows of f32.
  enum class Form { kKeys, kValues, kSharedRows, kExactRows };
  struct Cache {
    Form form = Form::kKeys;
    int32_t pool = 0;
    int64_t heads = 0;
    int64_t dim = 0;
    int64_t padded_dim = 0;
    int64_t head_bytes = 0;  // in one page
    int64_t offset = 0;      // of the first head, in bytes from the start of the page
    int64_t tokens_per_row = 1;
  };

  CacheLayout(const Program& program, bool use_bf16);

  bool bf16;
  std::vector<Cache> caches;
  std::vector<int64_t> page_bytes;  // by pool

 private:
  void place(const Program& program, CacheId id, Form form, int64_t heads);
};

class PagedCaches {
 public:
  PagedCaches(CacheLayout layout, const Limits& limits);

  uint32_t* head(CacheId cache, PageId page, int64_t head) const;
  // Row `index` of a cache of rows, in the sequence of the batch's `row`.
  uint32_t* cache_row(CacheId cache, const Batch& batch, int64_t row, int64_t index) const;
  void append(CacheId cache, const Batch& batch, int64_t row, const float* x) const;
  void copy(const PageCopy& copy) const;

 private:
  CacheLayout layout_;
  std::vector<Mapping> pools_;
};

}  // namespace telquel::cpu
