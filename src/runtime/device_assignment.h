#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "program/device.h"
#include "program/stage.h"
#include "runtime/layer_split.h"
#include "runtime/memory_plan.h"

namespace telquel {

// One device's part in a model: its stages, and how its memory is spent.
struct DeviceAssignment {
  std::string name;
  std::unique_ptr<Device> device;
  bool on_host;
  int64_t memory;     // in bytes, less the shares of other users of the same memory
  int64_t available;  // the part of `memory` that nothing else is using now

  LayerRange layers;
  std::vector<Stage> stages;
  std::optional<Stage> draft_head;  // the draft head's whole program, if it runs on this device

  MemoryPlan plan;
  std::vector<int64_t> page_bytes;  // by pool
  std::optional<int64_t> expert_bytes;

  // Computes `page_bytes`, and all of `plan` except its cache. `limits` are those of one run of a stage.
  void weigh(const Limits& limits);

  // The bytes of cache that one sequence of this length holds, when it grows by `step` tokens at a time.
  int64_t cache_bytes(int64_t tokens, int64_t step) const;
  // Like cache_bytes(), but without recurrent state.
  int64_t row_cache_bytes(int64_t tokens, int64_t step) const;
  // The bytes of one recurrent state, and how many of them `budget` bytes of cache should hold.
  int64_t state_bytes() const;
  int64_t states_within(int64_t budget, int64_t most_sequences) const;
  // Divides `budget` bytes among the pools, and returns each pool's number of pages. The pages suffice for at
  // least one sequence at the full context, and for at most `most_sequences` such sequences.
  std::vector<int64_t> pages_within(int64_t budget, const Limits& limits, int64_t parallel,
                                    int64_t most_sequences) const;

  std::unique_ptr<Executable> compile(const Stage& stage, Limits limits) const;
};

}  // namespace telquel
