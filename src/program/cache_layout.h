#pragma once

#include <cstdint>
#include <vector>

#include "program/program.h"

namespace telquel {

// A declared cache as a device must store it: [row][head][head_dim] elements of `type`. A back end adds only
// its own padding and its order within a page.
struct CacheLayout {
  CacheId id;
  int64_t owner;  // the node that writes it, to which its memory is charged
  CacheForm form;
  DType type;  // kF32 or kBf16
  int64_t heads;
  int64_t head_dim;
  int32_t pool;
  int64_t window;
  int64_t tokens_per_row;

  int64_t page_rows() const { return form == CacheForm::kRecurrent ? 1 : kPageRows; }
  // These two are without padding. The second is for one sequence, and ignores the rounding to pages.
  int64_t row_bytes() const { return heads * head_dim * dtype_bits(type) / 8; }
  int64_t sequence_bytes(int64_t tokens) const;
};

// The element type of the KV cache: bf16, unless 16 bits are not allowed or the whole model is F32.
DType kv_cache_type(const Program& whole, bool allow_16_bit);

// The caches that the program writes, each once however many nodes read it, in the order of their owners.
// The others belong to another stage or to a dropped layer, and take no memory.
std::vector<CacheLayout> lay_out_caches(const Program& program, DType kv_type);

// Throws unless every cache that is read has the form that its reader assumes, and has been written by then.
// A cache that several nodes use must be written by an Append, which is what cut_stage() can repeat.
void check_caches(const Program& program);

}  // namespace telquel
