#include "program/cost.h"

#include <set>

namespace telquel {

ProgramCost cost_of(const Program& program) {
  ProgramCost cost;
  std::set<std::pair<const std::byte*, int64_t>> seen;
  const auto count = [&](const std::optional<Matrix>& matrix, bool read_whole = true) {
    if (!matrix) return;
    cost.bytes_per_token += matrix->stored_bytes() / (read_whole ? 1 : matrix->rows);
    if (!seen.emplace(matrix->codes.data, matrix->first_row).second) return;
    cost.parameters += matrix->rows * matrix->cols;
    cost.weight_bytes += matrix->stored_bytes();
  };
  for (const Node& node : program.nodes) {
    if (const auto* embed = std::get_if<Embed>(&node.op)) {
      count(embed->table, false);
    } else if (const auto* norm = std::get_if<Norm>(&node.op)) {
      count(norm->weight);
      count(norm->bias);
    } else if (const auto* linear = std::get_if<Linear>(&node.op)) {
      count(linear->weight);
      count(linear->bias);
      if (program.values[node.output].rows == Rows::kTokens) {
        cost.flops_per_token += 2 * linear->weight.rows * linear->weight.cols;
      }
    }
  }
  return cost;
}

}  // namespace telquel
