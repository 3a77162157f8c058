#pragma once

#include <cstdint>

namespace telquel {

struct EngineCounters {
  // At present.
  int64_t running = 0;  // requests
  int64_t waiting = 0;
  int64_t pages_used = 0;    // by running requests; none are once the engine is idle
  int64_t pages_cached = 0;  // by the prefix cache alone, which gives them up on demand
  int64_t pages_free = 0;

  // Since the start.
  int64_t steps = 0;
  int64_t preemptions = 0;
  int64_t prompt_tokens = 0;  // of the requests that have started
  int64_t cached_tokens = 0;  // those of them that came from the prefix cache
  int64_t generated_tokens = 0;
};

}  // namespace telquel
