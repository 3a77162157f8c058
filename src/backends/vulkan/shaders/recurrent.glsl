// Accessors for the batch's runs, and for the pages of their recurrent state. A run is one sequence's tokens
// in the batch. step_data.h describes the layout.

#include "common.glsl"
#include "cache.glsl"

// Returns a run's rows as the range [x, y). A step may dispatch more runs than it has sequences, and the
// extra runs are empty.
uvec2 rows_of_run(Address batch, uint run) {
  const uint before = Words(batch).at[kRowWords * (max(run, 1) - 1) + 6];
  return uvec2(run > 0 ? before : 0, Words(batch).at[kRowWords * run + 6]);
}

// Clamps `row` to the run's last row. Lavapipe may execute a uniform load even in a branch or loop iteration
// that no thread takes, so such loads must stay within the batch.
uint clamped_row(uvec2 run, uint row) { return min(row, run.y - 1); }

// Returns the page of the state that the run starts from, or kNone if it starts from zeros.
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

// Returns the state that a run starts from. A run that starts from zeros has no stored state, so this returns
// its output page, only to give the caller a valid address to load from. The caller must then use zeros in
// place of the loaded values.
OutFloats first_state(Cache states, Address batch, uvec2 run, uint head) {
  const uint from = page_before(batch, run), to = page_after(batch, run, run.x);
  return state_of(states, from != kNone ? from : to, head);
}
