#pragma once

#include <optional>
#include <string>

#include "program/cost.h"
#include "program/device.h"

namespace telquel {

// What a model needs in memory, and what is there. All in bytes.
struct MemoryPlan {
  int64_t limit;
  ProgramCost cost;
  int64_t resident = 0;       // weights that must stay in memory
  int64_t pageable = 0;       // routed experts that can be left in their files
  int64_t largest_layer = 0;  // the most pageable bytes in one layer; prefill needs them all at once
  int64_t scratch = 0;
  int64_t cache = 0;  // of one sequence at the full context
  int64_t taken = 0;  // by a draft model; already subtracted from the limit

  static MemoryPlan of_weights(const Program& program, const Device& device, int64_t limit);
  // Adds all that another part of the model needs. The limit stays.
  void add(const MemoryPlan& other);

  // The most bytes that the KV cache may grow to.
  int64_t cache_budget() const;
  // The budget for a cache that is sure to fill, as a server's does: what it can take of the `available`
  // memory without evicting weights that would otherwise fit.
  int64_t spare_for_cache(int64_t available) const;

  // Why the model cannot run, with the numbers, if it cannot.
  std::optional<std::string> refusal() const;

  // The bytes of routed experts to keep between steps, unless all of them stay.
  std::optional<int64_t> expert_budget(std::optional<int64_t> requested) const;

  // Words to follow the limit in a message, if a draft model has lowered it.
  std::string beside() const;

  // A sentence for the user that tells which weights stay in memory.
  std::string describe(std::optional<int64_t> expert_budget) const;
  bool weights_fit() const { return cost.weight_bytes + scratch <= limit; }
};

}  // namespace telquel
