// The runs of the batch and the pages of their recurrent state. step_data.h lays them out.

#include "common.glsl"
#include "cache.glsl"

// The rows of a run, from x up to y. A step has a few more runs than sequences, and those are empty.
uvec2 rows_of_run(Address batch, uint run) {
  const uint before = Words(batch).at[kRowWords * (max(run, 1) - 1) + 6];
  return uvec2(run > 0 ? before : 0, Words(batch).at[kRowWords * run + 6]);
}

uint page_before(Address batch, uint row) { return Words(batch).at[kRowWords * row + 4]; }  // may be kNone
uint page_after(Address batch, uint row) { return Words(batch).at[kRowWords * row + 5]; }

// Whether the state after `row` has to be stored, in a run that stops before the row `end`.
bool stores_state(Address batch, uint row, uint end) {
  const uint next = page_after(batch, min(row + 1, end - 1));
  return row + 1 == end || next != page_after(batch, row);
}

OutFloats state_of(Cache states, uint page, uint head) {
  return OutFloats(page_address(states, page, 1) + 16 * head * ceil_div(states.head_dim, 4));
}

// The state that a run starts from. Where that is zeros, this is another page, to be read and ignored.
OutFloats first_state(Cache states, Address batch, uint row, uint head) {
  const uint from = page_before(batch, row), to = page_after(batch, row);
  return state_of(states, from != kNone ? from : to, head);
}
