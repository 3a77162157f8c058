#include "runtime/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "program/op_traits.h"

namespace telquel {

MemoryPlan MemoryPlan::of_weights(const Program& program, const Device& device, int64_t limit) {
  MemoryPlan plan{limit, cost_of(program)};
  for (const Node& node : program.nodes) {
    const OpTraits op = traits(node.op);
    int64_t in_place = 0;
    for (const Matrix* matrix : op.matrices)
      (device.copies(*matrix) ? plan.resident : in_place) += matrix->stored_bytes();
    if (op.work != OpTraits::kRoutedProduct) continue;
    plan.pageable += in_place;
    plan.largest_layer = std::max(plan.largest_layer, in_place);
  }
  // In a mixture of experts, only the experts may stay on disk. Every token reads all of the dense weights.
  if (plan.cost.expert_bytes > 0) plan.resident = plan.cost.weight_bytes - plan.pageable;
  return plan;
}

void MemoryPlan::add(const MemoryPlan& other) {
  for (const auto field :
       {&ProgramCost::parameters, &ProgramCost::weight_bytes, &ProgramCost::bytes_per_token,
        &ProgramCost::flops_per_token, &ProgramCost::expert_bytes, &ProgramCost::expert_bytes_per_token,
        &ProgramCost::mapped_table_bytes}) {
    cost.*field += other.cost.*field;
  }
  for (const auto field :
       {&MemoryPlan::resident, &MemoryPlan::pageable, &MemoryPlan::scratch, &MemoryPlan::cache})
    this->*field += other.*field;
  largest_layer = std::max(largest_layer, other.largest_layer);
}

// The cache commits memory only as it fills, and mapped weights can be evicted, so the cache gets a share
// even when the model is larger than memory.
int64_t MemoryPlan::cache_budget() const {
  const int64_t share = std::max((limit - cost.weight_bytes) / 4 * 3, limit / 8);
  return std::min(share, (limit - resident - scratch) / 4 * 3);
}

int64_t MemoryPlan::spare_for_cache(int64_t available) const {
  const int64_t weights = weights_fit() ? cost.weight_bytes : resident;
  return std::max<int64_t>(0, (std::min(limit, available) - weights - scratch) / 4 * 3);
}

std::string MemoryPlan::beside() const {
  return taken > 0 ? fmt::format(" beside the draft model's {}", format_bytes(taken)) : "";
}

std::optional<std::string> MemoryPlan::refusal() const {
  if (resident + scratch + cache <= limit) return std::nullopt;
  return fmt::format(
      "this model needs {} in memory, and there is {}{}: {} of {}, {} of cache and {} of scratch{}",
      format_bytes(resident + scratch + cache), format_bytes(limit), beside(), format_bytes(resident),
      pageable > 0 ? "dense weights (experts can stay on disk)" : "weights that cannot be left on disk",
      format_bytes(cache), format_bytes(scratch),
      resident < limit ? "; lower the context or the batch size" : "");
}

std::optional<int64_t> MemoryPlan::expert_budget(std::optional<int64_t> requested) const {
  // A tenth of memory is left for the OS. Only a quarter of the cache is counted: it seldom fills, and if it
  // does, the OS evicts experts.
  const int64_t room = limit / 10 * 9 - resident - scratch - cache / 4;
  if (pageable == 0 || std::min(room, requested.value_or(room)) >= pageable) return std::nullopt;
  return std::max<int64_t>(0, std::min(room - largest_layer, requested.value_or(room)));
}

std::string MemoryPlan::describe(std::optional<int64_t> expert_budget) const {
  if (cost.expert_bytes == 0) {
    return weights_fit() ? "the weights fit in memory"
                         : "the weights do not fit in memory, so every step reads them from disk";
  }
  const std::string kept =
      expert_budget
          ? fmt::format(
                "up to {} of the {} of experts stay in memory, and the rest is read from disk on demand",
                format_bytes(*expert_budget), format_bytes(cost.expert_bytes))
          : fmt::format("all {} of experts fit in memory", format_bytes(cost.expert_bytes));
  return fmt::format("{} of dense weights and {}; a token reads {} of dense weights and {} of experts",
                     format_bytes(cost.dense_bytes()), kept,
                     format_bytes(cost.bytes_per_token - cost.expert_bytes_per_token),
                     format_bytes(cost.expert_bytes_per_token));
}

}  // namespace telquel
