#include "verify/column_order.h"

#include <algorithm>
#include <numeric>

namespace telquel::verify {
namespace {

// Views each `period` values as `outer` by `inner` runs of equal length, and exchanges those two axes.
ColumnOrder with_axes_exchanged(int64_t width, int64_t period, int64_t outer, int64_t inner) {
  const int64_t run = period / (outer * inner);
  std::vector<int32_t> places(width);
  for (int64_t i = 0; i < width; ++i) {
    const int64_t index = i % period / run;
    places[i] =
        static_cast<int32_t>(i - i % period + (index % inner * outer + index / inner) * run + i % run);
  }
  return ColumnOrder(std::move(places));
}

const Node& producer_of(const Program& program, ValueId value) {
  return *std::ranges::find(program.nodes, value, &Node::output);
}

// Gives `value` its order, and likewise the values that it comes from, back to the reordered projection.
void order_back(const Program& program, ValueId value, const ColumnOrder& order,
                std::vector<ColumnOrder>& orders) {
  orders[value] = order;
  const Node& node = producer_of(program, value);
  if (is_any_of<Norm, RecurrentConv>(node.op)) order_back(program, node.inputs[0], order, orders);
  if (const auto* columns = std::get_if<Columns>(&node.op)) {
    std::vector<int32_t> places(program.values[node.inputs[0]].width);
    std::iota(places.begin(), places.end(), 0);
    for (int64_t i = 0; i < columns->count; ++i)
      places[columns->first + i] = static_cast<int32_t>(columns->first + order.places()[i]);
    order_back(program, node.inputs[0], ColumnOrder(std::move(places)), orders);
  }
}

}  // namespace

std::vector<float> ColumnOrder::to_trace(std::span<const float> row) const {
  std::vector<float> result(row.begin(), row.end());
  for (size_t i = 0; i < places_.size(); ++i) result[places_[i]] = row[i];
  return result;
}

std::vector<float> ColumnOrder::from_trace(std::vector<float> row) const {
  if (places_.empty()) return row;
  std::vector<float> result(row.size());
  for (size_t i = 0; i < places_.size(); ++i) result[i] = row[places_[i]];
  return result;
}

std::vector<ColumnOrder> column_orders(const Program& program, const Checkpoint& checkpoint) {
  std::vector<ColumnOrder> orders(program.values.size());
  if (!checkpoint.is_gguf()) return orders;
  const auto width = [&](ValueId value) { return program.values[value].width; };
  const auto set = [&](ValueId value, int64_t period, int64_t outer, int64_t inner) {
    order_back(program, value, with_axes_exchanged(width(value), period, outer, inner), orders);
  };
  for (const Node& node : program.nodes) {
    const auto* rope = std::get_if<Rope>(&node.op);
    const auto* delta = std::get_if<DeltaRule>(&node.op);
    if (rope != nullptr && checkpoint.conversion().interleaved_rope) {
      const int64_t pairs = std::ssize(program.rotaries[rope->rotary].frequencies);
      for (const ValueId value : {node.inputs[0], node.output}) set(value, 2 * pairs, pairs, 2);
    } else if (delta != nullptr) {
      // With tiled value heads, the model repeats the queries.
      const auto* repeat = std::get_if<Repeat>(&producer_of(program, node.inputs[0]).op);
      if (repeat == nullptr) continue;
      for (const ValueId value : {node.inputs[2], node.inputs[3], node.inputs[4], node.output})
        set(value, width(value), repeat->copies, delta->value_heads / repeat->copies);
    } else if (is_any_of<Norm, Glu>(node.op) && !orders[node.inputs.back()].places().empty()) {
      // The delta rule's output is normalised, and then gated by a projection in the same order.
      orders[node.output] = orders[node.inputs.back()];
      order_back(program, node.inputs[0], orders[node.output], orders);
    }
  }
  return orders;
}

}  // namespace telquel::verify
