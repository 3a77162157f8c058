#pragma once

#include <cstdint>
#include <limits>
#include <string>

// How a model declares its sequence state. The KV cache of an attention layer is two caches, one of keys and
// one of values. A convolution's recent inputs and DeepSeek's compressed keys are caches too. All of them are
// append-only, so rewinding a sequence is truncation. They are stored in pages, as in vLLM's paged attention:
// cache/page_store.h hands out the page numbers, and each device holds the pages' contents.

namespace telquel {

using CacheId = int32_t;  // in Program::caches

inline constexpr int64_t kWholeSequence = std::numeric_limits<int32_t>::max();  // as a window

// How a cache's rows are read. A back end arranges a page to suit that.
enum class CacheForm {
  kKeys,          // scored against queries, many rows at once, so a page is stored transposed
  kValues,        // summed with the weights of a softmax
  kKeysAsValues,  // each row is both a key and a value
  kState,         // the inputs of a convolution or a pooling, which stay f32 in every precision
};

// Caches with the same window and the same tokens per row form a pool. A sequence has one page table for each
// pool, and a page number stands for the same rows in all of the pool's caches.
struct PoolInfo {
  int64_t window;              // the sliding window: how many tokens a token reads, counting itself
  int64_t tokens_per_row = 1;  // more than one if a row summarises a block of tokens

  bool operator==(const PoolInfo&) const = default;
};

struct CacheInfo {
  std::string name;
  CacheForm form;
  int64_t width;      // values in a row, over all heads
  int64_t heads = 1;  // key-value heads
  int32_t pool = 0;   // in Program::pools
};

}  // namespace telquel
