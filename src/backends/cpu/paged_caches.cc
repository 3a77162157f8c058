#include "backends/cpu/paged_caches.h"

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

// A unit holds two neighbouring rows. The newest row clears the other half: it is multiplied by zero, but
// what an earlier sequence left there might be NaN.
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

}  // namespace

CacheLayout::CacheLayout(const Program& program, bool use_bf16)
    : bf16(use_bf16), caches(program.caches.size()), page_bytes(program.pools.size()) {
  for (const Node& node : program.nodes) {
    if (const auto* attend = std::get_if<Attend>(&node.op)) {
      place(program, attend->keys, Form::kKeys, attend->kv_heads);
      place(program, attend->values, Form::kValues, attend->kv_heads);
    } else if (const auto* shared = std::get_if<AttendShared>(&node.op)) {
      place(program, shared->recent, Form::kSharedRows, 1);
      if (shared->summaries) place(program, *shared->summaries, Form::kSharedRows, 1);
    } else if (const auto* compress = std::get_if<Compress>(&node.op)) {
      place(program, compress->values, Form::kExactRows, 1);
      place(program, compress->scores, Form::kExactRows, 1);
    } else if (const auto* conv = std::get_if<Conv>(&node.op)) {
      place(program, conv->cache, Form::kExactRows, 1);
    } else if (const auto* select = std::get_if<SelectKeys>(&node.op)) {
      place(program, select->keys, Form::kKeys, 1);
    }
  }
  // Pages a multiple of a large power of two apart would put all of a head's keys in the same cache sets.
  constexpr int64_t kStagger = 8192;
  for (int64_t& bytes : page_bytes) bytes += bytes > 0 && bytes % (2 * kStagger) == 0 ? kStagger : 0;
}

void CacheLayout::place(const Program& program, CacheId id, Form form, int64_t heads) {
  const CacheInfo& info = program.caches[id];
  const int64_t per_unit = bf16 && form != Form::kExactRows ? 2 : 1;
  const int64_t dim = info.width / heads;
  Cache& cache =
      caches[id] = {form, info.pool, heads, dim, round_up(dim, form == Form::kSharedRows ? 32 : 16)};
  cache.head_bytes = 4 * kPageRows * ceil_div(form == Form::kKeys ? dim : cache.padded_dim, per_unit);
  cache.offset = page_bytes[cache.pool];
  cache.tokens_per_row = program.pools[cache.pool].tokens_per_row;
  page_bytes[cache.pool] += heads * cache.head_bytes;
}

PagedCaches::PagedCaches(CacheLayout layout, const Limits& limits) : layout_(std::move(layout)) {
  for (size_t pool = 0; pool < limits.pages.size(); ++pool) {
    pools_.push_back(Mapping::anonymous(limits.pages[pool] * layout_.page_bytes[pool]));
    pools_.back().prefer_huge_pages();
  }
}

uint32_t* PagedCaches::head(CacheId cache, PageId page, int64_t head) const {
  const CacheLayout::Cache& place = layout_.caches[cache];
  return reinterpret_cast<uint32_t*>(pools_[place.pool].data() + page * layout_.page_bytes[place.pool] +
                                     place.offset + head * place.head_bytes);
}

uint32_t* PagedCaches::cache_row(CacheId cache, const Batch& batch, int64_t row, int64_t index) const {
  const CacheLayout::Cache& place = layout_.caches[cache];
  return head(cache, batch.page(row, place.pool, index), 0) +
         index % kPageRows * (place.head_bytes / kPageRows / 4);
}

void PagedCaches::append(CacheId cache, const Batch& batch, int64_t row, const float* x) const {
  using Form = CacheLayout::Form;
  const CacheLayout::Cache& place = layout_.caches[cache];
  if ((batch.positions[row] + 1) % place.tokens_per_row != 0) return;
  const int64_t index = batch.positions[row] / place.tokens_per_row;
  const int64_t slot = index % kPageRows;
  const bool newest = row + 1 == batch.rows() || batch.sequence_of_row[row + 1] != batch.sequence_of_row[row];
  for (int64_t h = 0; h < place.heads; ++h, x += place.dim) {
    uint32_t* units = head(cache, batch.page(row, place.pool, index), h);
    if (place.form == Form::kKeys) {
      write_key(x, place.dim, layout_.bf16, units + slot);
    } else if (!layout_.bf16 || place.form == Form::kExactRows) {
      std::memcpy(units + slot * place.padded_dim, x, 4 * place.dim);
    } else if (place.form == Form::kValues) {
      write_bf16_value(x, place.dim, slot % 2 != 0, newest, units + slot / 2 * place.padded_dim);
    } else {
      write_bf16_row(x, place.dim, units + slot * place.padded_dim / 2);
    }
  }
}

void PagedCaches::copy(const PageCopy& copy) const {
  const int64_t bytes = layout_.page_bytes[copy.pool];
  if (bytes == 0) return;  // its caches are on other devices
  std::byte* pages = pools_[copy.pool].data();
  std::memcpy(pages + copy.to * bytes, pages + copy.from * bytes, bytes);
}

}  // namespace telquel::cpu
