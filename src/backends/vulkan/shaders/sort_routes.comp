#version 460
// A single workgroup sorts a step's slots (token-expert pairs) by expert, and cuts each expert's slots into
// jobs. The order of the slots within an expert is not deterministic, but no result depends on it.

#include "common.glsl"

const uint kMostExperts = 4096;

layout(local_size_x = kThreads) in;
layout(push_constant) uniform Arguments {
  Rows routes;
  Address jobs;  // the number of jobs, then a uvec4 for each: expert, first slot, number of slots
  Address order;
  uint slots;
  uint experts;
  uint slots_per_job;
};

shared uint places[kMostExperts];
shared uint slots_placed, jobs_made;

void main() {
  const uint thread = gl_LocalInvocationIndex;
  OutWords words = OutWords(jobs);
  if (thread == 0) slots_placed = jobs_made = 0;
  for (uint e = thread; e < experts; e += kThreads) places[e] = 0;
  barrier();
  for (uint slot = thread; slot < slots; slot += kThreads) atomicAdd(places[expert_of(routes, slot)], 1);
  barrier();
  for (uint e = thread; e < experts; e += kThreads) {
    const uint count = places[e], first = atomicAdd(slots_placed, count);
    uint job = 1 + atomicAdd(jobs_made, ceil_div(count, slots_per_job));
    places[e] = first;
    for (uint done = 0; done < count; done += slots_per_job, ++job) {
      words.at[4 * job] = e;
      words.at[4 * job + 1] = first + done;
      words.at[4 * job + 2] = min(slots_per_job, count - done);
    }
  }
  barrier();
  if (thread == 0) words.at[0] = jobs_made;
  for (uint slot = thread; slot < slots; slot += kThreads)
    OutWords(order).at[atomicAdd(places[expert_of(routes, slot)], 1)] = slot;
}
