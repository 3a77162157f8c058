#version 460
// The gated delta rule. Workgroup x is a run (one sequence's tokens in the batch), y is a value head, and z
// is kColumns columns of the head's state, which is [key_dim][value_dim]. Each column is cut into kSlices,
// and a thread keeps one slice in registers for the whole run. The slices' sums are added in order through
// shared memory, so the results do not depend on the subgroup size.

#include "recurrent.glsl"

const uint kColumns = 32, kSlices = kThreads / kColumns;
layout(constant_id = 0) const uint kQuads = 1;  // vec4s in a slice

layout(local_size_x = kThreads) in;
layout(push_constant) uniform Arguments {
  Rows y;
  Rows inputs;  // from delta_inputs.comp
  Rows values;
  Address batch;
  Address cache_address;
  uint key_dim;
  uint value_dim;
  uint group;  // value heads per key head
};

// A token needs two sums over each column. Each uses its own half of this array, so one barrier per sum is
// enough.
shared float slice_sums[2 * kThreads];

float column_sum(uint which, vec4 terms) {
  precise float own = (terms.x + terms.y) + (terms.z + terms.w);
  slice_sums[which * kThreads + gl_LocalInvocationIndex] = own;
  barrier();
  precise float sum = 0;
  [[unroll]] for (uint slice = 0; slice < kSlices; ++slice)
    sum += slice_sums[which * kThreads + slice * kColumns + gl_LocalInvocationIndex % kColumns];
  return sum;
}

void main() {
  const uvec2 run = rows_of_run(batch, gl_WorkGroupID.x);
  if (run.x == run.y) return;
  const Cache states = Caches(cache_address).at[0];
  const uint head = gl_WorkGroupID.y, first_quad = gl_LocalInvocationIndex / kColumns * kQuads;
  // Threads beyond the last column repeat its work, and store nothing.
  const uint own_column = gl_WorkGroupID.z * kColumns + gl_LocalInvocationIndex % kColumns;
  const uint column = min(own_column, value_dim - 1);
  const uint head_quads = kSlices * kQuads, first_input = head / group * (2 * head_quads + group);

  precise vec4 state[kQuads];
  OutFloats from = first_state(states, batch, run, head);
  const uint stored_rows = page_before(batch, run) != kNone ? key_dim : 0;
  [[unroll]] for (uint quad = 0; quad < kQuads; ++quad) {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const uint index = 4 * (first_quad + quad) + i;
      const float stored = from.at[min(index, key_dim - 1) * value_dim + column];
      state[quad][i] = index < stored_rows ? stored : 0.0;
    }
  }

  for (uint row = run.x; row < run.y; ++row) {
    Quads prepared = Quads(row_address(inputs, clamped_row(run, row)) + 16 * first_input);
    const vec4 gates = prepared.at[2 * head_quads + head % group];
    const float value = load(values, row, head * value_dim + column);
    vec4 key[kQuads];
    precise vec4 recalled = vec4(0), result = vec4(0);
    [[unroll]] for (uint quad = 0; quad < kQuads; ++quad) {
      key[quad] = prepared.at[head_quads + first_quad + quad];
      state[quad] *= gates.x;
      recalled = fma(state[quad], key[quad], recalled);
    }
    precise float delta = (value - column_sum(0, recalled)) * gates.y;
    [[unroll]] for (uint quad = 0; quad < kQuads; ++quad) {
      state[quad] = fma(key[quad], vec4(delta), state[quad]);
      result = fma(state[quad], prepared.at[first_quad + quad], result);
    }
    const float sum = column_sum(1, result);
    if (first_quad == 0 && column == own_column) store(y, row, head * value_dim + column, sum);

    OutFloats to = state_of(states, page_after(batch, run, row), head);
    if (stores_state(batch, run, row) && column == own_column) {
      [[unroll]] for (uint quad = 0; quad < kQuads; ++quad) {
        [[unroll]] for (uint i = 0; i < 4; ++i) {
          const uint index = 4 * (first_quad + quad) + i;
          if (index < key_dim) to.at[index * value_dim + column] = state[quad][i];
        }
      }
    }
  }
}
