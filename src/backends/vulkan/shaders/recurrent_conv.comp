#version 460
// The RecurrentConv op. Workgroup x is a run (one sequence's tokens in the batch), and y is a group of
// kChannels channels. Each channel has kTurns threads, which take the tokens in turn. The state is the last
// inputs: [tap_count - 1][channels], oldest first.

#include "recurrent.glsl"
#include "functions.glsl"

const uint kChannels = 32, kTurns = 8;  // a state has fewer rows than kTurns

layout(local_size_x = kChannels * kTurns) in;
layout(push_constant) uniform Arguments {
  Rows y;
  Rows x;
  Address batch;
  Address cache_address;
  Address taps;
  uint tap_count;
  uint function;
};

shared float old_state[kTurns * kChannels];

// Returns input number `index`, counting first the rows saved in the state and then the batch's rows from
// `first` on.
float history(uint first, uint index, uint channel) {
  const uint kept = tap_count - 1;
  const float own = load(x, first + max(index, kept) - kept, channel);
  return index < kept ? old_state[index * kChannels + channel % kChannels] : own;
}

void main() {
  const uvec2 run = rows_of_run(batch, gl_WorkGroupID.x);
  if (run.x == run.y) return;
  const Cache states = Caches(cache_address).at[0];
  const uint thread = gl_LocalInvocationIndex, turn = thread / kChannels;
  const uint channel = gl_WorkGroupID.y * kChannels + thread % kChannels;
  const bool has_state = channel < y.width && turn + 1 < tap_count;

  // Copy the old state to shared memory, since the new state may overwrite it.
  const float old = first_state(states, batch, run, 0).at[has_state ? turn * y.width + channel : 0];
  old_state[thread] = page_before(batch, run) != kNone ? old : 0.0;
  barrier();
  if (channel >= y.width) return;

  for (uint token = turn; token < run.y - run.x; token += kTurns) {
    precise float sum = 0;
    for (uint tap = 0; tap < tap_count; ++tap)
      sum = fma(Floats(taps).at[channel * tap_count + tap], history(run.x, token + tap, channel), sum);
    store(y, run.x + token, channel, activate(function, sum));
  }
  for (uint row = run.x; row < run.y; ++row) {
    OutFloats state = state_of(states, page_after(batch, run, row), 0);
    if (stores_state(batch, run, row) && has_state)
      state.at[turn * y.width + channel] = history(run.x, row + 1 - run.x + turn, channel);
  }
}
