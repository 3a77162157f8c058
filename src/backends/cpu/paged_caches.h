#pragma once

#include <vector>

#include "base/os/memory.h"
#include "program/cache_layout.h"
#include "program/device.h"

namespace telquel::cpu {

// Where each cache lies within a page. One page holds kPageRows rows of every cache of its pool, so the pages
// in use are contiguous in memory, and the rest is never touched. backends/cpu/kernels.h gives the order of
// keys and values within a head. A kState cache is plain rows of f32. A page of the recurrent pool has one
// row, in the order that backends/cpu/recurrent_tasks.h gives.
struct PageLayout {
  struct Cache {
    CacheLayout layout;
    int64_t padded_dim;  // head_dim, rounded up to whole vectors
    int64_t head_bytes;  // in one page
    int64_t offset;      // of the first head, in bytes from the start of the page
  };

  PageLayout(const Program& program, DType type);

  DType kv_type;
  std::vector<Cache> caches;        // by CacheId
  std::vector<int64_t> page_bytes;  // by pool
};

// The memory of the KV cache and the other caches on the CPU, addressed by page as in paged attention.
class PagedCaches final : public PageMemory {
 public:
  PagedCaches(PageLayout layout, const Limits& limits);

  uint32_t* head(CacheId cache, PageId page, int64_t head) const;
  // Returns row `index` of the cache, for the sequence that batch row `row` belongs to. Valid only for the
  // forms that are stored row by row: kKeysAsValues, kPicked and kState.
  uint32_t* cache_row(CacheId cache, const Batch& batch, int64_t row, int64_t index,
                      int64_t kv_head = 0) const;
  void append(CacheId cache, const Batch& batch, int64_t row, const float* x) const;
  void copy(const PageCopy& copy) const;

  int64_t page_bytes(int32_t pool) const override { return layout_.page_bytes[pool]; }
  void export_page(int32_t pool, PageId page, std::span<std::byte> bytes) override;
  void import_page(int32_t pool, PageId page, std::span<const std::byte> bytes) override;

 private:
  PageLayout layout_;
  std::vector<Mapping> pools_;
};

}  // namespace telquel::cpu
