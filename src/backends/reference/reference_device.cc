#include "backends/reference/reference_device.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "base/numbers.h"
#include "base/stopwatch.h"

namespace telquel {
namespace {

using Row = std::vector<float>;
using Table = std::vector<Row>;  // a value, or a page of a log

double apply(Activation function, double x) {
  switch (function) {
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGeluErf:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kNone:
      break;
  }
  return x;
}

double dot(const float* a, const float* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

class ReferenceExecutable final : public Executable {
 public:
  explicit ReferenceExecutable(const Program& program)
      : program_(program),
        values_(program.values.size()),
        last_reader_(program.values.size()),
        pages_(program.logs.size()),
        seconds_(program.nodes.size()) {
    for (const Node& node : program.nodes) {
      for (const ValueId input : node.inputs) last_reader_[input] = &node;
    }
  }

  void run(const Batch& batch) override {
    batch_ = &batch;
    for (const PageCopy& copy : batch.page_copies) {
      for (size_t log = 0; log < pages_.size(); ++log) {
        if (program_.logs[log].pool == copy.pool) pages_[log][copy.to] = pages_[log][copy.from];
      }
    }
    Stopwatch clock;
    for (size_t i = 0; i < program_.nodes.size(); ++i) {
      node_ = &program_.nodes[i];
      Table output = std::visit([this](const auto& op) { return compute(op); }, node_->op);
      if (node_->output != kNoValue) values_[node_->output] = std::move(output);
      for (const ValueId value : node_->inputs) {
        if (last_reader_[value] == node_ && !program_.values[value].kept) values_[value].clear();
      }
      seconds_[i] = clock.lap();
    }
  }

  std::span<const float> read(ValueId value, int64_t row) const override { return values_[value][row]; }
  std::vector<double> node_seconds() const override { return seconds_; }

 private:
  const Table& input(int index) const { return values_[node_->inputs[index]]; }

  Row& log_row(LogId log, int64_t row, int64_t position) {
    Table& page = pages_[log][batch_->page(row, program_.logs[log].pool, position)];
    page.resize(kPageRows);
    return page[position % kPageRows];
  }

  // A table shaped like the first input, with element(row, column) in each place.
  template <class Element>
  Table tabulate(const Element& element) const {
    Table out = input(0);
    for (size_t r = 0; r < out.size(); ++r) {
      for (size_t c = 0; c < out[r].size(); ++c) out[r][c] = static_cast<float>(element(r, c));
    }
    return out;
  }

  Table compute(const Embed& op) const {
    Table out;
    for (const int32_t index : op.by_position ? batch_->positions : batch_->tokens) {
      out.push_back(op.table.decoded_row(index));
    }
    return out;
  }

  Table compute(const Norm& op) const {
    const int64_t group = op.weight.cols;
    const Row weight = op.weight.decoded_row(0);
    const Row bias = op.bias ? op.bias->decoded_row(0) : Row(group);
    Table out = input(0);
    for (Row& row : out) {
      for (float* x = row.data(); x < row.data() + row.size(); x += group) {
        double mean = 0;
        double variance = 0;
        for (int64_t i = 0; op.centred && i < group; ++i) mean += x[i] / static_cast<double>(group);
        for (int64_t i = 0; i < group; ++i)
          variance += (x[i] - mean) * (x[i] - mean) / static_cast<double>(group);
        for (int64_t i = 0; i < group; ++i) {
          x[i] = static_cast<float>((x[i] - mean) / std::sqrt(variance + op.epsilon) * weight[i] + bias[i]);
        }
      }
    }
    return out;
  }

  Table compute(const Linear& op) const {
    const Table& x = input(0);
    const Row bias = op.bias ? op.bias->decoded_row(0) : Row(op.weight.rows);
    Table out(x.size(), Row(op.weight.rows));
    for (int64_t n = 0; !x.empty() && n < op.weight.rows; ++n) {
      const Row weights = op.weight.decoded_row(n);
      for (size_t r = 0; r < x.size(); ++r) {
        out[r][n] = static_cast<float>(dot(weights.data(), x[r].data(), op.weight.cols) + bias[n]);
      }
    }
    return out;
  }

  Table compute(const RoundToFp8& op) const {
    Table out = input(0);
    for (Row& row : out) {
      const size_t group = op.rounding.group > 0 ? op.rounding.group : row.size();
      for (size_t first = 0; first < row.size(); first += group) {
        const std::span<float> x = std::span(row).subspan(first, std::min(group, row.size() - first));
        float largest = 0;
        for (const float value : x) largest = std::max(largest, std::abs(value));
        const float scale = op.rounding.scale.value_or(largest / kLargestE4M3);
        for (float& value : x) value = scale == 0 ? 0 : round_to_e4m3(value / scale) * scale;
      }
    }
    return out;
  }

  Table compute(const Activate& op) const {
    return tabulate([&](size_t r, size_t c) { return apply(op.function, input(0)[r][c]); });
  }

  Table compute(const Glu& op) const {
    return tabulate([&](size_t r, size_t c) { return apply(op.function, input(0)[r][c]) * input(1)[r][c]; });
  }

  Table compute(const Add& /*op*/) const {
    return tabulate([&](size_t r, size_t c) { return input(0)[r][c] + input(1)[r][c]; });
  }

  Table compute(const Rope& op) const {
    const Rotary& rotary = program_.rotaries[op.rotary];
    const size_t pairs = rotary.frequencies.size();
    return tabulate([&](size_t r, size_t c) {
      const Row& x = input(0)[r];
      const size_t pair = (op.interleaved ? c / 2 : c) % pairs;
      const size_t distance = op.interleaved ? 1 : pairs;
      const double angle = static_cast<float>(batch_->positions[r]) * rotary.frequencies[pair];
      const double partner = c / distance % 2 == 0 ? -x[c + distance] : x[c - distance];
      return (x[c] * std::cos(angle) + partner * std::sin(angle)) * rotary.magnitude_at(batch_->positions[r]);
    });
  }

  Table compute(const Append& op) {
    for (int64_t r = 0; r < batch_->rows(); ++r) log_row(op.log, r, batch_->positions[r]) = input(0)[r];
    return {};
  }

  void attend_head(const Attend& op, int64_t row, int64_t head, float* out) {
    const int64_t end = batch_->positions[row] + 1;
    const int64_t begin = std::max<int64_t>(0, end - program_.reach(op.keys));
    const int64_t column = head / (op.heads / op.kv_heads) * op.head_dim;
    const float* query = &input(0)[row][head * op.head_dim];
    std::vector<double> scores;
    for (int64_t p = begin; p < end; ++p) {
      scores.push_back(op.scale * dot(query, &log_row(op.keys, row, p)[column], op.head_dim));
    }
    const double highest = std::ranges::max(scores);
    double total = 0;
    std::vector<double> sums(op.head_dim);
    for (int64_t p = begin; p < end; ++p) {
      const double weight = std::exp(scores[p - begin] - highest);
      const float* value = &log_row(op.values, row, p)[column];
      total += weight;
      for (int64_t d = 0; d < op.head_dim; ++d) sums[d] += weight * value[d];
    }
    for (int64_t d = 0; d < op.head_dim; ++d) out[d] = static_cast<float>(sums[d] / total);
  }

  Table compute(const Attend& op) {
    Table out = input(0);
    for (int64_t r = 0; r < batch_->rows(); ++r) {
      for (int64_t head = 0; head < op.heads; ++head) attend_head(op, r, head, &out[r][head * op.head_dim]);
    }
    return out;
  }

  Table compute(const TakeOutputs& /*op*/) const {
    Table out;
    for (const int32_t row : batch_->output_rows) out.push_back(input(0)[row]);
    return out;
  }

  const Program& program_;
  const Batch* batch_ = nullptr;
  const Node* node_ = nullptr;
  std::vector<Table> values_;
  std::vector<const Node*> last_reader_;
  std::vector<std::map<PageId, Table>> pages_;  // by log
  std::vector<double> seconds_;
};

class ReferenceDevice final : public Device {
 public:
  std::string describe(const Program& /*program*/) const override {
    return "reference: scalar, one thread, f32 values and cache";
  }

  int64_t page_bytes(const Program& program, int32_t pool) const override {
    int64_t width = 0;
    for (const LogInfo& log : program.logs) width += log.pool == pool ? log.width : 0;
    return width * kPageRows * 4;
  }

  // An op's inputs and output, beside the residual stream.
  int64_t scratch_bytes(const Program& program, const Limits& limits) const override {
    int64_t largest = 0;
    for (const ValueInfo& value : program.values) {
      largest = std::max(largest, value.width * (value.rows == Rows::kTokens ? limits.rows : limits.outputs));
    }
    return 4 * largest * 4;
  }

  std::unique_ptr<Executable> compile(const Program& program, const Limits& /*limits*/) override {
    return std::make_unique<ReferenceExecutable>(program);
  }
};

}  // namespace

std::unique_ptr<Device> make_reference_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace telquel
