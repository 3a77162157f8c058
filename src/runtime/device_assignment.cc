#include "runtime/device_assignment.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "cache/page_store.h"
#include "program/op_traits.h"

namespace telquel {
namespace {

int64_t fewest_states() { return PageStore::pages_per_sequence(kRecurrentPool, 0, 0, true); }

// Returns the memory that a draft head adds to a device. Mapped weights that the head shares with the
// device's stages count once. The head does not run in a plain decode step, so it adds no per-token cost.
MemoryPlan plan_draft_head(const Program& head, const DeviceAssignment& assignment) {
  std::set<const std::byte*> mapped;
  for (const Stage& stage : assignment.stages) {
    for (const Node& node : stage.program->nodes) {
      for (const Matrix* matrix : traits(node.op).weights()) mapped.insert(matrix->codes.data);
    }
  }
  MemoryPlan plan = MemoryPlan::of_weights(head, *assignment.device, assignment.memory);
  for (const Node& node : head.nodes) {
    const OpTraits op = traits(node.op);
    for (const Matrix* matrix : op.weights()) {
      const bool is_copied = !assignment.on_host || (op.multiplies() && assignment.device->copies(*matrix));
      if (is_copied || mapped.erase(matrix->codes.data) == 0) continue;
      plan.cost.weight_bytes -= matrix->stored_bytes();
      if (plan.cost.expert_bytes > 0) plan.resident -= matrix->stored_bytes();
    }
  }
  plan.cost = {.weight_bytes = plan.cost.weight_bytes, .expert_bytes = plan.cost.expert_bytes};
  return plan;
}

}  // namespace

void DeviceAssignment::weigh(const Limits& limits) {
  plan = {.limit = memory};
  page_bytes.assign(stages[0].program->pools.size(), 0);
  int64_t most_shared = 0;
  const auto add = [&](const Stage& stage, const MemoryPlan& weights) {
    plan.add(weights);
    // The stages share one scratch buffer, so only the largest counts. But a GPU's figure includes the
    // padding of the stage's weights, which is not shared. That part is estimated as the scratch of a
    // one-token step.
    const int64_t scratch = device->scratch_bytes(*stage.program, limits);
    const int64_t own =
        on_host || (stages.size() == 1 && !draft_head) ? 0 : device->scratch_bytes(*stage.program, {1, 1, 1});
    plan.scratch += own;
    most_shared = std::max(most_shared, scratch - own);
    for (int32_t pool = 0; pool < std::ssize(page_bytes); ++pool)
      page_bytes[pool] += device->page_bytes(*stage.program, pool);
  };
  for (const Stage& stage : stages) add(stage, MemoryPlan::of_weights(*stage.program, *device, memory));
  if (draft_head) add(*draft_head, plan_draft_head(*draft_head->program, *this));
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

int64_t DeviceAssignment::state_bytes() const {
  const std::vector<PoolInfo>& pools = stages[0].program->pools;
  const auto pool = std::ranges::find(pools, kRecurrentPool);
  return pool != pools.end() ? page_bytes[pool - pools.begin()] : 0;
}

int64_t DeviceAssignment::row_cache_bytes(int64_t tokens, int64_t step) const {
  return cache_bytes(tokens, step) - fewest_states() * state_bytes();
}

// Recurrent states get a third of the budget, but no more than the sequences, their drafts and the snapshots
// can use.
int64_t DeviceAssignment::states_within(int64_t budget, int64_t most_sequences) const {
  constexpr int64_t kForDraftsAndSnapshots = 32;
  const int64_t useful =
      most_sequences * PageStore::pages_per_sequence(kRecurrentPool, 0, 0) + kForDraftsAndSnapshots;
  return state_bytes() == 0 ? useful : std::clamp(budget / 3 / state_bytes(), fewest_states(), useful);
}

// A pool that holds whole sequences can serve one long sequence or many short ones with the same pages. A
// pool with a sliding window cannot: every sequence needs a full window, so those pools get a share of their
// own. In a pool with several tokens per row (compressed keys), every sequence also needs one partly filled
// page, which may cover more tokens than the context.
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
  int64_t states = states_within(budget, most_sequences);
  if (state_bytes() > 0)
    states = std::min(states, fewest_states() + std::max<int64_t>(0, budget - plan.cache) / state_bytes());
  budget -= states * state_bytes();
  const int64_t row_bytes = row_cache_bytes(limits.context, limits.rows);
  int64_t window_bytes = 0;
  for (size_t i = 0; i < pools.size(); ++i) {
    if (pools[i].is_recurrent) continue;
    budget -= last_pages(pools[i]) * page_bytes[i];
    if (pools[i].window < limits.context) window_bytes += pages_of(pools[i]) * page_bytes[i];
  }
  const int64_t whole_bytes = row_bytes - window_bytes;
  const double windows = std::max(sequences_in(budget, row_bytes),
                                  sequences_in(std::min(budget / 4, budget - whole_bytes), window_bytes));
  const double whole =
      sequences_in(budget - static_cast<int64_t>(windows * static_cast<double>(window_bytes)), whole_bytes);
  std::vector<int64_t> counts;
  for (const PoolInfo& pool : pools) {
    const double pages = pool.is_recurrent ? static_cast<double>(states)
                                           : (pool.window < limits.context ? windows : whole) *
                                                     static_cast<double>(pages_of(pool)) +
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
