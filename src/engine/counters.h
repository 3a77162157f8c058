#pragma once

#include <cstdint>

namespace telquel {

struct EngineCounters {
  // Current values.
  int64_t running = 0;  // requests
  int64_t waiting = 0;
  int64_t pages_used = 0;    // held by running requests, so 0 when the engine is idle
  int64_t pages_cached = 0;  // held only by the prefix cache, which evicts them on demand
  int64_t pages_free = 0;

  // Totals since the engine started.
  int64_t steps = 0;
  int64_t preemptions = 0;
  int64_t prompt_tokens = 0;  // over all requests that have started
  int64_t cached_tokens = 0;  // prompt tokens that came from the prefix cache
  int64_t generated_tokens = 0;
};

}  // namespace telquel
