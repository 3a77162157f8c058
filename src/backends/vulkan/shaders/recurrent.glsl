// The runs of the batch and the pages of their recurrent state. step_data.h lays them out.

#include "common.glsl"
#include "cache.glsl"

// The rows of a run, from x up to y. A step has a few more runs than sequences, and those are empty.
uvec2 rows_of_run(Address batch, uint run) {
  const uint before = Words(batch).at[kRowWords * (max(run, 1) - 1) + 6];
  return uvec2(run > 0 ? before : 0, Words(batch).at[kRowWords * run + 6]);
}

// Lavapipe may do a load that all threads share in a branch or a turn of a loop that none takes. So the rows
// of such loads are kept within the batch.
uint clamped_row(uvec2 run, uint row) { return min(row, run.y - 1); }

// kNone if the run starts from zeros.
uint page_before(Address batch, uvec2 run) {
  return Words(batch).at[kRowWords * clamped_row(run, run.x) + 4];
}
uint page_after(Address batch, uvec2 run, uint row) {
  return Words(batch).at[kRowWords * clamped_row(run, row) + 5];
}

// Whether the state after `row` has to be stored.
bool stores_state(Address batch, uvec2 run, uint row) {
  return page_after(batch, run, row + 1) != page_after(batch, run, row) || row + 1 == run.y;
}

OutFloats state_of(Cache states, uint page, uint head) {
  return OutFloats(page_address(states, page, 1) + 16 * head * ceil_div(states.head_dim, 4));
}

// The state that a run starts from. Where that is zeros, this is another page, to be read and ignored.
OutFloats first_state(Cache states, Address batch, uvec2 run, uint head) {
  const uint from = page_before(batch, run), to = page_after(batch, run, run.x);
  return state_of(states, from != kNone ? from : to, head);
}
