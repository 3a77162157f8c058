#pragma once

#include <optional>
#include <string>

#include "program/cost.h"
#include "program/device.h"

namespace telquel {

// The memory that a model needs, and the `limit` that it must fit in. All sizes are in bytes.
struct MemoryPlan {
  int64_t limit;
  ProgramCost cost;
  int64_t resident = 0;       // weights that must stay in memory
  int64_t pageable = 0;       // routed experts that can be left in their files
  int64_t largest_layer = 0;  // the most pageable bytes in one layer; prefill needs them all at once
  int64_t scratch = 0;
  int64_t cache = 0;  // of one sequence at the full context
  int64_t taken = 0;  // memory that a draft model uses; already subtracted from `limit`

  static MemoryPlan of_weights(const Program& program, const Device& device, int64_t limit);
  // Adds the needs of another part of the model. `limit` is left unchanged.
  void add(const MemoryPlan& other);

  // The most bytes that the KV cache may grow to.
  int64_t cache_budget() const;
  // Returns the budget for a cache that is sure to fill, as a server's does: the part of the `available`
  // memory that the cache can take without evicting weights that would otherwise fit.
  int64_t spare_for_cache(int64_t available) const;

  // If the model does not fit within `limit`, returns an error message with the sizes.
  std::optional<std::string> refusal() const;

  // Returns how many bytes of routed experts may stay in memory between steps, or nothing if all of them may.
  std::optional<int64_t> expert_budget(std::optional<int64_t> requested) const;

  // Returns " beside the draft model's N GB" for error messages, or "" if there is no draft model.
  std::string beside() const;

  // A sentence for the user that tells which weights stay in memory.
  std::string describe(std::optional<int64_t> expert_budget) const;
  bool weights_fit() const { return cost.weight_bytes + scratch <= limit; }
};

}  // namespace telquel
