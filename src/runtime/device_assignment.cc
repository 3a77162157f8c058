#include "runtime/device_assignment.h"

#include <algorithm>

#include "cache/page_store.h"

namespace telquel {

void DeviceAssignment::weigh(const Limits& limits) {
  plan = {.limit = memory};
  page_bytes.assign(stages[0].program->pools.size(), 0);
  int64_t most_shared = 0;
  for (const Stage& stage : stages) {
    plan.add(MemoryPlan::of_weights(*stage.program, *device, memory));
    // The stages share one scratch buffer, so only the largest counts. But a GPU's figure includes the
    // padding of the stage's weights, which is not shared. That part is estimated as the scratch of a
    // one-token step.
    const int64_t scratch = device->scratch_bytes(*stage.program, limits);
    const int64_t own = on_host || stages.size() == 1 ? 0 : device->scratch_bytes(*stage.program, {1, 1, 1});
    plan.scratch += own;
    most_shared = std::max(most_shared, scratch - own);
    for (int32_t pool = 0; pool < std::ssize(page_bytes); ++pool)
      page_bytes[pool] += device->page_bytes(*stage.program, pool);
  }
  plan.scratch += most_shared;
  if (!on_host) plan.resident = plan.cost.weight_bytes;
}

int64_t DeviceAssignment::cache_bytes(int64_t tokens, int64_t step) const {
  int64_t bytes = 0;
  for (size_t pool = 0; pool < page_bytes.size(); ++pool)
    bytes +=
        PageStore::pages_per_sequence(stages[0].program->pools[pool], tokens, step, true) * page_bytes[pool];
  return bytes;
}

// A pool that holds whole sequences can serve one long sequence or many short ones with the same pages. A
// pool with a sliding window cannot: every sequence needs a full window, so those pools get a share of their
// own. In a pool of summaries, every sequence also needs one partly filled page, which may cover more tokens
// than the context.
std::vector<int64_t> DeviceAssignment::pages_within(int64_t budget, const Limits& limits, int64_t parallel,
                                                    int64_t most_sequences) const {
  const std::vector<PoolInfo>& pools = stages[0].program->pools;
  const auto last_pages = [&](const PoolInfo& pool) { return pool.tokens_per_row > 1 ? parallel - 1 : 0; };
  const auto sequences_in = [&](int64_t bytes, int64_t bytes_each) {
    const double count =
        bytes_each == 0 ? HUGE_VAL : static_cast<double>(bytes) / static_cast<double>(bytes_each);
    return std::clamp(count, 1.0, static_cast<double>(most_sequences));
  };
  const auto pages_of = [&](const PoolInfo& pool) {
    return PageStore::pages_per_sequence(pool, limits.context, limits.rows, true);
  };
  int64_t window_bytes = 0;
  for (size_t i = 0; i < pools.size(); ++i) {
    budget -= last_pages(pools[i]) * page_bytes[i];
    if (pools[i].window < limits.context) window_bytes += pages_of(pools[i]) * page_bytes[i];
  }
  const int64_t whole_bytes = plan.cache - window_bytes;
  const double windows = std::max(sequences_in(budget, plan.cache),
                                  sequences_in(std::min(budget / 4, budget - whole_bytes), window_bytes));
  const double whole =
      sequences_in(budget - static_cast<int64_t>(windows * static_cast<double>(window_bytes)), whole_bytes);
  std::vector<int64_t> counts;
  for (const PoolInfo& pool : pools) {
    const double pages =
        (pool.window < limits.context ? windows : whole) * static_cast<double>(pages_of(pool)) +
        static_cast<double>(last_pages(pool));
    counts.push_back(static_cast<int64_t>(std::min(pages, double{INT32_MAX})));
  }
  return counts;
}

std::unique_ptr<Executable> DeviceAssignment::compile(const Stage& stage, Limits limits) const {
  if (const int64_t own = expert_bytes ? cost_of(*stage.program).expert_bytes : 0; own > 0) {
    const double share = static_cast<double>(own) / static_cast<double>(plan.cost.expert_bytes);
    limits.expert_bytes = static_cast<int64_t>(share * static_cast<double>(*expert_bytes));
  }
  return device->compile(*stage.program, limits);
}

}  // namespace telquel
