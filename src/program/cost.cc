#include "program/cost.h"

#include <set>

namespace telquel {
namespace {

class Counter {
 public:
  explicit Counter(const Program& program) : program_(program) {}

  ProgramCost count() {
    for (const Node& node : program_.nodes) {
      node_ = &node;
      std::visit([this](const auto& op) { add(op); }, node.op);
    }
    return cost_;
  }

 private:
  void weigh(const std::optional<Matrix>& matrix, bool read_whole = true) {
    if (!matrix) return;
    cost_.bytes_per_token += matrix->stored_bytes() / (read_whole ? 1 : matrix->rows);
    if (!seen_.emplace(matrix->codes.data, matrix->first_row).second) return;
    cost_.parameters += matrix->rows * matrix->cols;
    cost_.weight_bytes += matrix->stored_bytes();
  }

  void multiply(int64_t weights) {
    if (program_.values[node_->output].rows == Rows::kTokens) cost_.flops_per_token += 2 * weights;
  }

  void add(const auto& /*op without weights*/) {}
  void add(const Embed& op) { weigh(op.table, false); }
  void add(const AttendShared& op) { weigh(op.sinks); }
  void add(const Compress& op) { weigh(op.bias); }
  void add(const Route& op) { weigh(op.bias); }
  void add(const Scale& op) { weigh(op.weight); }
  void add(const Conv& op) {
    weigh(op.taps);
    weigh(op.bias);
  }
  void add(const Norm& op) {
    weigh(op.weight);
    weigh(op.bias);
  }
  void add(const StreamWeights& op) {
    weigh(op.base);
    weigh(op.scales);
  }
  void add(const Linear& op) {
    weigh(op.weight);
    weigh(op.bias);
    multiply(op.weight.rows * op.weight.cols);
  }
  void add(const Experts& op) {
    const int64_t chosen = program_.values[node_->inputs[1]].width / 2;
    const int64_t weights_each = 3 * op.experts[0].gate.rows * op.experts[0].gate.cols;
    int64_t bytes = 0;
    for (const Expert& expert : op.experts) bytes += expert.stored_bytes();
    const int64_t bytes_read = bytes / std::ssize(op.experts) * chosen;
    cost_.parameters += weights_each * std::ssize(op.experts);
    cost_.weight_bytes += bytes;
    cost_.expert_bytes += bytes;
    cost_.bytes_per_token += bytes_read;
    cost_.expert_bytes_per_token += bytes_read;
    multiply(chosen * weights_each);
  }

  const Program& program_;
  const Node* node_ = nullptr;
  ProgramCost cost_;
  std::set<std::pair<const std::byte*, int64_t>> seen_;
};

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

ProgramCost cost_of(const Program& program) { return Counter(program).count(); }

}  // namespace telquel
