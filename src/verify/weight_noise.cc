#include "verify/weight_noise.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/numbers.h"
#include "program/op_traits.h"
#include "verify/drift.h"
#include "verify/weight_error.h"

namespace telquel::verify {
namespace {

// With this rank, the noise has the intended size to within about an eighth.
constexpr int64_t kNoiseRank = 32;
constexpr size_t kSampledExperts = 8;

double mean_expert_error(const Experts& op, Matrix Expert::* part) {
  const size_t count = std::min(op.experts.size(), kSampledExperts);
  double sum = 0;
  for (size_t i = 0; i < count; ++i)
    sum += relative_weight_error(op.experts[i * op.experts.size() / count].*part);
  return sum / static_cast<double>(count);
}

// Returns a Linear's matrix, or the weights of another op that have the largest error. Returns null for an op
// without weights, and for one whose output holds indices.
const Matrix* main_weights(const Op& op) {
  if (const auto* linear = std::get_if<Linear>(&op)) return &linear->weight;
  const OpTraits properties = traits(op);
  const auto& all = properties.mapped_tables.empty() ? properties.other_weights : properties.mapped_tables;
  if (all.empty() || properties.chooses) return nullptr;
  return std::ranges::max(all, {}, [](const Matrix* matrix) { return relative_weight_error(*matrix); });
}

ValueId add_noise_node(Program& program, Op op, std::vector<ValueId> inputs, int64_t width, int32_t layer) {
  program.values.push_back({"noise", width});
  return program.nodes
      .emplace_back(
          Node{std::move(op), std::move(inputs), static_cast<ValueId>(program.values.size() - 1), layer})
      .output;
}

}  // namespace

double WeightNoise::relative_error_of(const Op& op) const {
  double error = 0;
  if (const Matrix* weights = main_weights(op)) error = relative_weight_error(*weights);
  if (const auto* experts = std::get_if<Experts>(&op)) {
    error = std::hypot(mean_expert_error(*experts, &Expert::gate), mean_expert_error(*experts, &Expert::up),
                       mean_expert_error(*experts, &Expert::down));
  }
  return error > least_error_ ? error : 0;
}

// Each element is plus or minus the square root of its column's variance.
Matrix WeightNoise::random_signs(int64_t rows, std::span<const double> variances) {
  std::vector<float>& values = storage_.emplace_back(rows * variances.size());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] =
        static_cast<float>((random_() % 2 == 0 ? 1 : -1) * std::sqrt(variances[i % variances.size()]));
  return Matrix::dense({"", DType::kF32, {}, std::as_bytes(std::span(values))}, rows, std::ssize(variances));
}

// Returns noise whose value n has a variance of by_row[n] times the sum over k of by_column[k] * x[k]².
ValueId WeightNoise::emit_product(Program& program, ValueId x, std::span<const double> by_column,
                                  std::span<const double> by_row, int32_t layer) {
  const auto add = [&](Op op, std::vector<ValueId> inputs, int64_t width) {
    return add_noise_node(program, std::move(op), std::move(inputs), width, layer);
  };
  const int64_t width = std::ssize(by_row), padded = round_up(width, kNoiseRank);
  ValueId noise = add(Linear{random_signs(kNoiseRank, by_column)}, {x}, kNoiseRank);
  noise = add(Glu{Activation::kNone}, {noise, add(Input{slot_}, {}, kNoiseRank)}, kNoiseRank);
  noise = add(Repeat{padded / kNoiseRank}, {noise}, padded);
  if (padded != width) noise = add(Columns{0, width, padded}, {noise}, width);
  return add(Scale{.weight = random_signs(1, by_row)}, {noise}, width);
}

// Returns noise of the same width as x, whose norm is `share` of x's.
ValueId WeightNoise::emit_relative(Program& program, ValueId x, double share, int32_t layer) {
  const int64_t width = program.values[x].width;
  return emit_product(program, x, std::vector(width, share * share / static_cast<double>(width)),
                      std::vector(width, 1.0), layer);
}

Node WeightNoise::emit(Program& program, Node node) {
  const ValueId output = node.output;
  const int32_t layer = node.layer;
  const auto emit_node = [&] {
    return add_noise_node(program, node.op, node.inputs, program.values[output].width, layer);
  };
  if (const auto* experts = std::get_if<Experts>(&node.op)) {
    // The experts are one op, so the errors of gate and up go on its input, and those of down on its output.
    const Expert& first = experts->experts.front();
    formats_.insert({first.gate.format, first.up.format, first.down.format});
    const ValueId x = node.inputs[0];
    const double share =
        std::max(mean_expert_error(*experts, &Expert::gate), mean_expert_error(*experts, &Expert::up));
    node.inputs[0] = add_noise_node(program, Add{}, {x, emit_relative(program, x, share, layer)},
                                    program.values[x].width, layer);
    const ValueId y = emit_node();
    return {Add{},
            {y, emit_relative(program, y, mean_expert_error(*experts, &Expert::down), layer)},
            output,
            layer};
  }

  const Matrix& weights = *main_weights(node.op);
  formats_.insert(weights.format);
  const ValueId y = emit_node();
  const auto* linear = std::get_if<Linear>(&node.op);
  if (linear == nullptr)
    return {Add{}, {y, emit_relative(program, y, relative_weight_error(weights), layer)}, output, layer};
  const ErrorVariances variances = weight_error_variances(weights);
  // A row of a grouped product sees only its group's part of the input.
  std::vector<double> by_column(linear->groups * weights.cols);
  for (int64_t k = 0; k < std::ssize(by_column); ++k)
    by_column[k] = variances.by_column[k % weights.cols] / static_cast<double>(linear->groups);
  return {
      Add{}, {y, emit_product(program, node.inputs[0], by_column, variances.by_row, layer)}, output, layer};
}

// The plain copy's rows are zeros, and the disturbed copy's are all the same random signs.
void WeightNoise::feed(int round, int64_t count, std::vector<std::vector<float>>& inputs) const {
  const uint32_t signs = std::mt19937(round)();
  std::vector<float>& rows = inputs[slot_];
  rows.assign(kCopies * count * kNoiseRank, 0);
  for (int64_t i = kDisturbed * count * kNoiseRank; i < std::ssize(rows); ++i)
    rows[i] = (signs >> i % kNoiseRank & 1) != 0 ? 1 : -1;
}

}  // namespace telquel::verify
