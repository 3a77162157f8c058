#include "program/cost.h"

#include <set>

namespace telquel {
namespace {

template <class... Weights>
std::vector<const Matrix*> present(const Weights&... weights) {
  std::vector<const Matrix*> all;
  const auto add = [&]<class T>(const T& matrix) {
    if constexpr (std::is_same_v<T, Matrix>) {
      all.push_back(&matrix);
    } else if (matrix) {
      all.push_back(&*matrix);
    }
  };
  (add(weights), ...);
  return all;
}

struct WeightFinder {
  std::vector<const Matrix*> operator()(const auto& /*op without weights*/) const { return {}; }
  auto operator()(const Embed& op) const { return present(op.table); }
  auto operator()(const Norm& op) const { return present(op.weight, op.bias); }
  auto operator()(const Linear& op) const { return present(op.weight, op.bias); }
  auto operator()(const Scale& op) const { return present(op.weight); }
  auto operator()(const Conv& op) const { return present(op.taps, op.bias); }
  auto operator()(const AttendShared& op) const { return present(op.sinks); }
  auto operator()(const Compress& op) const { return present(op.bias); }
  auto operator()(const Route& op) const { return present(op.bias); }
  auto operator()(const HyperConnectionWeights& op) const { return present(op.base, op.scales); }
};

// Returns the weights that one token is multiplied by.
int64_t add_experts(const Experts& op, int64_t chosen, ProgramCost& cost) {
  const int64_t weights_each = 3 * op.experts[0].gate.rows * op.experts[0].gate.cols;
  int64_t bytes = 0;
  for (const Expert& expert : op.experts) bytes += expert.stored_bytes();
  const int64_t bytes_read = bytes / std::ssize(op.experts) * chosen;
  cost.parameters += weights_each * std::ssize(op.experts);
  cost.weight_bytes += bytes;
  cost.expert_bytes += bytes;
  cost.bytes_per_token += bytes_read;
  cost.expert_bytes_per_token += bytes_read;
  return chosen * weights_each;
}

}  // namespace

std::vector<const Matrix*> matrices_of(const Op& op) {
  std::vector<const Matrix*> matrices;
  if (const auto* linear = std::get_if<Linear>(&op)) matrices.push_back(&linear->weight);
  if (const auto* experts = std::get_if<Experts>(&op)) {
    for (const Expert& expert : experts->experts)
      matrices.insert(matrices.end(), {&expert.gate, &expert.up, &expert.down});
  }
  return matrices;
}

std::vector<const Matrix*> weights_of(const Op& op) {
  return is_any_of<Experts>(op) ? matrices_of(op) : std::visit(WeightFinder(), op);
}

bool has_only_f32_matrices(const Program& program) {
  return std::ranges::all_of(program.nodes, [](const Node& node) {
    return std::ranges::all_of(matrices_of(node.op),
                               [](const Matrix* matrix) { return matrix->codes.dtype == DType::kF32; });
  });
}

ProgramCost cost_of(const Program& program) {
  ProgramCost cost;
  std::set<std::pair<const std::byte*, int64_t>> seen;
  for (const Node& node : program.nodes) {
    int64_t multiplied = 0;
    if (const auto* experts = std::get_if<Experts>(&node.op)) {
      multiplied = add_experts(*experts, program.values[node.inputs[1]].width / 2, cost);
    } else {
      for (const Matrix* matrix : weights_of(node.op)) {
        cost.bytes_per_token += matrix->stored_bytes() / (is_any_of<Embed>(node.op) ? matrix->rows : 1);
        if (!seen.emplace(matrix->codes.data, matrix->first_row).second) continue;
        cost.parameters += matrix->rows * matrix->cols;
        cost.weight_bytes += matrix->stored_bytes();
      }
      for (const Matrix* matrix : matrices_of(node.op)) multiplied += matrix->rows * matrix->cols;
    }
    if (multiplied > 0 && program.values[node.output].rows == Rows::kTokens)
      cost.flops_per_token += 2 * multiplied;
  }
  return cost;
}

}  // namespace telquel
