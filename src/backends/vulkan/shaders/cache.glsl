// Addresses the KV cache and the other caches through page tables (paged attention). plan/quad_layout.h
// describes a page.

const uint kPageRows = 64;

struct Cache {
  Address buffers;  // their addresses
  uint quads;  // in a row: each head is padded to whole ones
  uint head_dim;
  uint pool;
  uint tokens_per_row;
  uint window;
  uint quad_bytes;  // 16, or 8 in bf16
  uint row_step;    // in bytes
  uint quad_step;
  uint buffer_shift;  // a buffer holds 2 to this power of pages
};
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Caches { Cache at[]; };
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Addresses { Address at[]; };

Address page_address(Cache source, uint page, uint page_rows) {
  const uint within = page & ((1u << source.buffer_shift) - 1);
  return Addresses(source.buffers).at[page >> source.buffer_shift] +
         Address(within) * (page_rows * source.quads * source.quad_bytes);
}

// The first quad of a row of the cache, in the sequence of the batch's `row`.
Address cache_row(Cache source, Address batch, uint row, uint index) {
  const uint page = page_of(batch, row, source.pool, index / kPageRows);
  return page_address(source, page, kPageRows) + index % kPageRows * source.row_step;
}

uint finished_rows(Cache source, Address batch, uint row) {
  return (position_of(batch, row) + 1) / source.tokens_per_row;
}
