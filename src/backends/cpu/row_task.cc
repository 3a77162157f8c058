#include "backends/cpu/row_task.h"

#include <algorithm>
#include <cmath>

namespace telquel::cpu {
namespace {

void rotate_neighbours(const float* head, const float* angles, int64_t pairs, float* out) {
  for (int64_t i = 0; i < pairs; ++i) {
    out[2 * i] = head[2 * i] * angles[i] - head[2 * i + 1] * angles[pairs + i];
    out[2 * i + 1] = head[2 * i + 1] * angles[i] + head[2 * i] * angles[pairs + i];
  }
}

struct Binder {
  const Step& step;
  const Node& node;

  int64_t width() const { return step.program.values[node.output].width; }

  RowAction operator()(const Embed& op) const {
    return [*this, &op](int64_t row) {
      const int32_t index = (op.by_position ? step.batch->positions : step.batch->tokens)[row];
      op.table.decode_row(index, {step.row(node.output, row), static_cast<size_t>(op.table.cols)});
    };
  }

  RowAction operator()(const Norm& op) const {
    return [*this, &op, weight = op.weight.decoded_row(0),
            bias = op.bias ? op.bias->decoded_row(0) : std::vector<float>()](int64_t row) {
      for (int64_t i = 0; i < width(); i += op.weight.cols) {
        step.kernels.norm(step.row(node.inputs[0], row) + i, weight.data(), op.bias ? bias.data() : nullptr,
                          op.weight.cols, op.epsilon, op.centred, step.row(node.output, row) + i);
      }
    };
  }

  RowAction operator()(const RoundToFp8& op) const {
    return [*this, &op](int64_t row) {
      const int64_t group = op.rounding.group > 0 ? op.rounding.group : width();
      for (int64_t i = 0; i < width(); i += group) {
        step.kernels.round_to_fp8(step.row(node.inputs[0], row) + i, std::min(group, width() - i),
                                  op.rounding.scale ? &*op.rounding.scale : nullptr,
                                  step.row(node.output, row) + i);
      }
    };
  }

  RowAction elementwise(Activation function, ValueId factor, ValueId addend) const {
    return [*this, function, factor, addend](int64_t row) {
      Epilogue epilogue{.function = function, .out = {step.row(node.output, row)}};
      if (factor != kNoValue) epilogue.factor.data = step.row(factor, row);
      if (addend != kNoValue) epilogue.addend.data = step.row(addend, row);
      step.kernels.finish(step.row(node.inputs[0], row), width(), epilogue);
    };
  }
  RowAction operator()(const Activate& op) const { return elementwise(op.function, kNoValue, kNoValue); }
  RowAction operator()(const Glu& op) const { return elementwise(op.function, node.inputs[1], kNoValue); }
  RowAction operator()(const Add& /*op*/) const {
    return elementwise(Activation::kNone, kNoValue, node.inputs[1]);
  }

  RowAction operator()(const Rope& op) const {
    return [*this, &op, pairs = std::ssize(step.program.rotaries[op.rotary].frequencies)](int64_t row) {
      for (int64_t i = 0; i < width(); i += 2 * pairs) {
        (op.interleaved ? rotate_neighbours : step.kernels.rotate)(step.row(node.inputs[0], row) + i,
                                                                   step.angles[op.rotary] + row * 2 * pairs,
                                                                   pairs, step.row(node.output, row) + i);
      }
    };
  }

  RowAction operator()(const Append& op) const {
    return [*this, &op](int64_t row) {
      step.cache->append(op.log, *step.batch, row, step.row(node.inputs[0], row));
    };
  }

  RowAction operator()(const TakeOutputs& /*op*/) const {
    return [*this](int64_t row) {
      std::copy_n(step.row(node.inputs[0], step.batch->output_rows[row]), width(),
                  step.row(node.output, row));
    };
  }

  RowAction operator()(const Linear& /*op*/) const { return {}; }
  RowAction operator()(const Attend& /*op*/) const { return {}; }
};

}  // namespace

void RowTask::run(int64_t begin, int64_t end, int /*worker*/) {
  for (int64_t row = begin; row < end; ++row) {
    for (const RowAction& action : actions_) action(row);
  }
}

RowAction row_action(const Step& step, const Node& node) { return std::visit(Binder{step, node}, node.op); }

RowAction angle_action(const Step& step, int32_t rotary) {
  return [&step, rotary](int64_t row) {
    const std::vector<float>& frequencies = step.program.rotaries[rotary].frequencies;
    const float magnitude = step.program.rotaries[rotary].magnitude_at(step.batch->positions[row]);
    float* angles = step.angles[rotary] + row * 2 * frequencies.size();
    for (size_t i = 0; i < frequencies.size(); ++i) {
      const float angle = static_cast<float>(step.batch->positions[row]) * frequencies[i];
      angles[i] = std::cos(angle) * magnitude;
      angles[frequencies.size() + i] = std::sin(angle) * magnitude;
    }
  };
}

}  // namespace telquel::cpu
