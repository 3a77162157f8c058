#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "program/program.h"

namespace telquel {

// The shape and type in which a device stores a cache: [row][head][head_dim] elements of `type`. A back end
// may add padding and reorder the elements within a page. In int8, each head of a row also has an f32 scale.
struct CacheLayout {
  CacheId id;
  int64_t owner;  // the node that writes it, to which its memory is charged
  CacheForm form;
  DType type;  // kF32, kBf16 or kI8
  int64_t heads;
  int64_t head_dim;
  int32_t pool;
  int64_t window;
  int64_t tokens_per_row;

  int64_t page_rows() const { return form == CacheForm::kRecurrent ? 1 : kPageRows; }
  // The size of one row, and of one sequence's rows. Neither includes padding or the rounding up to pages.
  int64_t row_bytes() const {
    return heads * (head_dim * dtype_bits(type) / 8 + (type == DType::kI8 ? 4 : 0));
  }
  int64_t sequence_bytes(int64_t tokens) const;
};

// The element type of the KV cache: bf16, unless 16 bits are not allowed or the whole model is F32. A
// cache that is declared as int8 is int8 regardless.
DType kv_cache_type(const Program& whole, bool allow_16_bit);

// Returns "int8", "bf16" or "f32", for the log.
std::string_view kv_cache_name(const Program& program, DType kv_type);

// Returns one layout for each cache that the program writes, in the order of the nodes that write them. Any
// other declared cache belongs to another stage or to a dropped layer, and takes no memory.
std::vector<CacheLayout> lay_out_caches(const Program& program, DType kv_type);

// Throws unless every cache that a node reads has the form that the node assumes, and is written before it is
// read. A cache that several nodes use must be written by an Append, the only op that cut_stage() can
// duplicate into a later stage.
void check_caches(const Program& program);

}  // namespace telquel
