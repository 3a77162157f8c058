#include "backends/cpu/paged_caches.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "base/numbers.h"

namespace telquel::cpu {
namespace {

static_assert(kPageRows == kKeysPerPage);

uint32_t bf16_pair(float first, float second) {
  return float_to_bf16(first) | uint32_t{float_to_bf16(second)} << 16;
}

void write_key(const float* x, int64_t dim, bool bf16, uint32_t* column) {
  if (!bf16) {
    for (int64_t d = 0; d < dim; ++d) column[d * kPageRows] = std::bit_cast<uint32_t>(x[d]);
    return;
  }
  for (int64_t d = 0; d < dim; d += 2)
    column[d / 2 * kPageRows] = bf16_pair(x[d], d + 1 < dim ? x[d + 1] : 0);
}

void write_bf16_row(const float* x, int64_t dim, uint32_t* units) {
  for (int64_t d = 0; d < dim; d += 2) units[d / 2] = bf16_pair(x[d], d + 1 < dim ? x[d + 1] : 0);
}

// In bf16, a 32-bit unit holds one dimension of two adjacent rows. If the sequence's newest row is the first
// of its pair, the other half is cleared: attention multiplies that half by zero, but an earlier sequence may
// have left a NaN there.
void write_bf16_value(const float* x, int64_t dim, bool second, bool newest, uint32_t* units) {
  if (!second && newest) {
    for (int64_t d = 0; d < dim; ++d) units[d] = float_to_bf16(x[d]);
    return;
  }
  auto* halves = reinterpret_cast<std::byte*>(units) + (second ? 2 : 0);
  for (int64_t d = 0; d < dim; ++d) {
    const uint16_t half = float_to_bf16(x[d]);
    std::memcpy(halves + 4 * d, &half, 2);
  }
}

// The byte of a 32-bit unit that holds code `index` of a run: see backends/cpu/kernels.h.
int64_t byte_in_unit(int64_t index) { return (index & 1) << 1 | (index >> 1 & 1); }

// Quantises one head of the row at `slot` of a page, as CacheInfo::is_int8 describes. The unit's other bytes
// may be stale, which is harmless, since attention multiplies them by an integer zero.
void write_int8(const float* x, const PageLayout::Cache& place, int64_t slot, uint32_t* units) {
  const int64_t dim = place.layout.head_dim;
  uint32_t largest = 0;  // compared as integers, among which a NaN is the largest
  for (int64_t d = 0; d < dim; ++d) largest = std::max(largest, std::bit_cast<uint32_t>(x[d]) & 0x7FFFFFFF);
  const float scale = std::bit_cast<float>(largest) / 127;
  units[slot] = std::bit_cast<uint32_t>(scale);

  const float divisor = std::isnormal(scale) ? scale : INFINITY;
  const auto code = [&](int64_t d) {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    return static_cast<uint8_t>(std::bit_cast<uint32_t>(x[d] / divisor + 0x1.8p23F));
  };
  auto* bytes = reinterpret_cast<uint8_t*>(units + kPageRows);
  if (place.layout.form == CacheForm::kKeys) {
    for (int64_t d = 0; d < dim; ++d) bytes[4 * (d / 4 * kPageRows + slot) + byte_in_unit(d)] = code(d);
  } else {
    bytes += slot / 4 * 4 * place.padded_dim + byte_in_unit(slot);
    for (int64_t d = 0; d < dim; ++d) bytes[4 * d] = code(d);
  }
}

}  // namespace

PageLayout::PageLayout(const Program& program, DType type)
    : kv_type(type), caches(program.caches.size()), page_bytes(program.pools.size()) {
  for (const CacheLayout& cache : lay_out_caches(program, type)) {
    const bool is_gathered = cache.form == CacheForm::kKeysAsValues || cache.form == CacheForm::kPicked;
    const int64_t padded_dim = round_up(cache.head_dim, is_gathered ? 32 : 16);
    const int64_t stored_dim = cache.form == CacheForm::kKeys ? cache.head_dim : padded_dim;
    const int64_t scales = cache.type == DType::kI8 ? 1 : 0;
    const int64_t head_bytes =
        4 * cache.page_rows() * (scales + ceil_div(stored_dim * dtype_bits(cache.type), 32));
    caches[cache.id] = {cache, padded_dim, head_bytes, page_bytes[cache.pool]};
    page_bytes[cache.pool] += cache.heads * head_bytes;
  }
  // If pages were a multiple of a large power of two apart, all of a head's keys would compete for the same
  // sets of the processor's caches.
  constexpr int64_t kStagger = 8192;
  for (int64_t& bytes : page_bytes) bytes += bytes > 0 && bytes % (2 * kStagger) == 0 ? kStagger : 0;
}

PagedCaches::PagedCaches(PageLayout layout, const Limits& limits) : layout_(std::move(layout)) {
  for (size_t pool = 0; pool < limits.pages.size(); ++pool) {
    pools_.push_back(Mapping::anonymous(limits.pages[pool] * layout_.page_bytes[pool]));
    pools_.back().prefer_huge_pages();
  }
}

uint32_t* PagedCaches::head(CacheId cache, PageId page, int64_t head) const {
  const PageLayout::Cache& place = layout_.caches[cache];
  return reinterpret_cast<uint32_t*>(pools_[place.layout.pool].data() +
                                     page * layout_.page_bytes[place.layout.pool] + place.offset +
                                     head * place.head_bytes);
}

uint32_t* PagedCaches::cache_row(CacheId cache, const Batch& batch, int64_t row, int64_t index,
                                 int64_t kv_head) const {
  const PageLayout::Cache& place = layout_.caches[cache];
  return head(cache, batch.page(row, place.layout.pool, index), kv_head) +
         index % kPageRows * (place.head_bytes / kPageRows / 4);
}

void PagedCaches::append(CacheId cache, const Batch& batch, int64_t row, const float* x) const {
  const PageLayout::Cache& place = layout_.caches[cache];
  const CacheLayout& layout = place.layout;
  const bool bf16 = layout.type == DType::kBf16;
  if ((batch.positions[row] + 1) % layout.tokens_per_row != 0) return;
  const int64_t index = batch.positions[row] / layout.tokens_per_row;
  const int64_t slot = index % kPageRows;
  const bool newest = row + 1 == batch.rows() || batch.sequence_of_row[row + 1] != batch.sequence_of_row[row];
  for (int64_t h = 0; h < layout.heads; ++h, x += layout.head_dim) {
    uint32_t* units = head(cache, batch.page(row, place.layout.pool, index), h);
    if (layout.type == DType::kI8) {
      write_int8(x, place, slot, units);
    } else if (layout.form == CacheForm::kKeys) {
      write_key(x, layout.head_dim, bf16, units + slot);
    } else if (!bf16) {
      std::memcpy(units + slot * place.padded_dim, x, 4 * layout.head_dim);
    } else if (layout.form == CacheForm::kValues) {
      write_bf16_value(x, layout.head_dim, slot % 2 != 0, newest, units + slot / 2 * place.padded_dim);
    } else {
      write_bf16_row(x, layout.head_dim, units + slot * place.padded_dim / 2);
    }
  }
}

void PagedCaches::copy(const PageCopy& copy) const {
  const int64_t bytes = layout_.page_bytes[copy.pool];
  if (bytes == 0) return;  // the pool's caches are all on other devices
  std::byte* pages = pools_[copy.pool].data();
  std::memcpy(pages + copy.to * bytes, pages + copy.from * bytes, bytes);
}

void PagedCaches::export_page(int32_t pool, PageId page, std::span<std::byte> bytes) {
  std::copy_n(pools_[pool].data() + page * page_bytes(pool), page_bytes(pool), bytes.begin());
}

void PagedCaches::import_page(int32_t pool, PageId page, std::span<const std::byte> bytes) {
  std::ranges::copy(bytes, pools_[pool].data() + page * page_bytes(pool));
}

}  // namespace telquel::cpu
