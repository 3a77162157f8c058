#pragma once

#include <cstdint>
#include <limits>
#include <string>

// How a model declares its sequence state. The KV cache of an attention layer is two caches, one of keys and
// one of values. A convolution's recent inputs and DeepSeek's compressed keys are caches too. All of them are
// append-only, so rewinding a sequence is truncation. They are stored in pages, as in vLLM's paged attention:
// cache/page_store.h hands out the page numbers, and each device holds the pages' contents.
//
// The state of a recurrent layer is a cache whose row for a token is the whole state after that token. Such
// a row is large, so it is a page by itself, and only a few are stored: the newest, and some snapshots.

namespace telquel {

using CacheId = int32_t;  // an index into Program::caches

inline constexpr int64_t kWholeSequence = std::numeric_limits<int32_t>::max();  // full attention's window
inline constexpr int64_t kPageRows = 64;

// How a cache's rows are read. A back end arranges a page to suit that.
enum class CacheForm {
  kKeys,          // scored against queries, many rows at once, so a page is stored transposed
  kValues,        // summed with the weights of a softmax
  kKeysAsValues,  // each row is both a key and a value
  kPicked,        // keys or values of block-sparse attention, stored row by row since few are read
  kState,         // the inputs of a convolution or a pooling, which stay f32 in every precision
  kRecurrent,     // recurrent state: f32, laid out as the op that owns the cache chooses
};

// Caches with the same window and the same tokens per row form a pool. A sequence has one page table for each
// pool, and a page number stands for the same rows in all of the pool's caches.
struct PoolInfo {
  int64_t window;              // the sliding window: how many tokens a token reads, counting itself
  int64_t tokens_per_row = 1;  // more than one if a row summarises a block of tokens
  bool is_recurrent = false;

  bool operator==(const PoolInfo&) const = default;

  int64_t page_rows() const { return is_recurrent ? 1 : kPageRows; }
};

// The pool of every cache of the form kRecurrent, so one page holds the state of all recurrent layers. It has
// no page table: see Batch::states.
inline constexpr PoolInfo kRecurrentPool{.window = 1, .is_recurrent = true};

struct CacheInfo {
  std::string name;
  CacheForm form;
  int64_t width;      // values in a row, over all heads
  int64_t heads = 1;  // key-value heads
  int32_t pool = 0;   // an index into Program::pools
  // Set by quantise_kv_cache(). Each head of a row is then stored as an f32 scale, max |x| / 127, and the
  // int8 codes x / scale, rounded to nearest with ties to even. A scale below the smallest normal float gives
  // zeros, and a head with a value that is not finite reads back as not finite.
  bool is_int8 = false;
};

}  // namespace telquel
