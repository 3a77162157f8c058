#include "backends/cpu/recurrent_tasks.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/subnormals.h"
#include "base/numbers.h"

namespace telquel::cpu {
namespace {

constexpr int64_t kConvChannels = 128;  // in a block
static_assert(kLongestRecurrentConv <= kMostConvTaps);

float softplus(float x) { return std::max(x, 0.F) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace

int64_t RecurrentTask::prepare() {
  const Batch& batch = *step_.batch;
  run_starts_.clear();
  for (int64_t row = 0; row < batch.rows(); ++row) {
    if (row == 0 || batch.sequence_of_row[row] != batch.sequence_of_row[row - 1]) run_starts_.push_back(row);
  }
  runs_ = std::ssize(run_starts_);
  run_starts_.push_back(batch.rows());
  return std::ssize(blocks_) * runs_;
}

// Work items are numbered [block][run], so that a long prompt's work is spread over all threads.
void RecurrentTask::run(int64_t begin, int64_t end, int /*worker*/) {
  const SubnormalsFlushed as_the_state_decays;
  const std::vector<StateStep>& states = step_.batch->states;
  for (int64_t item = begin; item < end; ++item) {
    const int64_t block = item / runs_;
    const int64_t end_row = run_starts_[item % runs_ + 1];
    const float* upcoming = first_read(std::min(item + 1, std::ssize(blocks_) * runs_ - 1));
    for (int64_t row = run_starts_[item % runs_]; row < end_row;) {
      const auto [from, to] = states[row];
      int64_t rows = 1;
      while (row + rows < end_row && states[row + rows].to == to) ++rows;
      if (from == kNoPage) std::fill_n(block_in(to, block), blocks_[block].size, 0);
      advance(block,
              {row, rows, block_in(from == kNoPage ? to : from, block), block_in(to, block), upcoming});
      row += rows;
    }
  }
}

float* RecurrentTask::block_in(PageId page, int64_t block) const {
  return reinterpret_cast<float*>(step_.paged_caches->head(state_, page, blocks_[block].head)) +
         blocks_[block].offset;
}

const float* RecurrentTask::first_read(int64_t item) const {
  const auto [from, to] = step_.batch->states[run_starts_[item % runs_]];
  return block_in(from == kNoPage ? to : from, item / runs_);
}

RecurrentConvTask::RecurrentConvTask(const Step& step, const Node& node)
    : RecurrentTask(step, node, std::get<RecurrentConv>(node.op).state),
      op_(std::get<RecurrentConv>(node.op)) {
  const int64_t kept = op_.taps.cols - 1;
  for (int64_t first = 0; first < op_.taps.rows; first += kConvChannels)
    blocks_.push_back({0, kept * first, kept * std::min(kConvChannels, op_.taps.rows - first)});
}

void RecurrentConvTask::load() {
  taps_.resize(op_.taps.rows * op_.taps.cols);
  for (int64_t channel = 0; channel < op_.taps.rows; ++channel) {
    const int64_t first = channel / kConvChannels * kConvChannels;
    const int64_t channels = std::min(kConvChannels, op_.taps.rows - first);
    const std::vector<float> own = op_.taps.decoded_row(channel);
    for (int64_t tap = 0; tap < op_.taps.cols; ++tap)
      taps_[first * op_.taps.cols + tap * channels + channel - first] = own[tap];
  }
}

void RecurrentConvTask::advance(int64_t block, const Segment& segment) const {
  const int64_t first = block * kConvChannels;
  const ValueId x = node_.inputs[0];
  step_.kernels.recurrent_conv({
      .from = segment.from,
      .to = segment.to,
      .channels = std::min(kConvChannels, op_.taps.rows - first),
      .tokens = segment.rows,
      .taps = &taps_[first * op_.taps.cols],
      .tap_count = op_.taps.cols,
      .function = op_.function,
      .x = {step_.row(x, segment.first_row) + first, step_.stride(x)},
      .out = {step_.row(node_.output, segment.first_row) + first, step_.stride(node_.output)},
  });
}

DeltaRuleTask::DeltaRuleTask(const Step& step, const Node& node, BufferSizes& sizes)
    : RecurrentTask(step, node, std::get<DeltaRule>(node.op).state),
      op_(std::get<DeltaRule>(node.op)),
      group_(op_.value_heads / op_.key_heads),
      input_floats_(round_up(2 * op_.key_dim + kDeltaGates * group_, 16)) {
  for (int64_t head = 0; head < op_.value_heads; ++head) {
    for (int64_t first = 0; first < op_.value_dim; first += kDeltaColumns)
      blocks_.push_back(
          {head, op_.key_dim * first, op_.key_dim * std::min(kDeltaColumns, op_.value_dim - first)});
  }
  sizes.results = std::max(sizes.results, 4 * op_.key_heads * step.limits.rows * input_floats_);
}

float* DeltaRuleTask::inputs(int64_t key_head, int64_t row) const {
  return step_.partials + (key_head * step_.batch->rows() + row) * input_floats_;
}

RowAction DeltaRuleTask::input_action() const {
  // L2 normalisation is computed as an RMSNorm whose weight is 1 / sqrt(key_dim).
  const auto dim = static_cast<float>(op_.key_dim);
  std::vector<float> rates = op_.a_log.decoded_row(0);
  for (float& rate : rates) rate = std::exp(rate);
  return [this, epsilon = 1e-6F / dim, query_weight = std::vector(op_.key_dim, 1 / dim),
          key_weight = std::vector(op_.key_dim, 1 / std::sqrt(dim)), rates = std::move(rates),
          dt_bias = op_.dt_bias.decoded_row(0)](int64_t row) {
    const auto in = [&](int index) { return step_.row(node_.inputs[index], row); };
    for (int64_t key_head = 0; key_head < op_.key_heads; ++key_head) {
      const int64_t first = key_head * op_.key_dim;
      float* query = inputs(key_head, row);
      float* key = query + op_.key_dim;
      step_.kernels.norm(in(0) + first, query_weight.data(), nullptr, op_.key_dim, epsilon, false, query);
      step_.kernels.norm(in(1) + first, key_weight.data(), nullptr, op_.key_dim, epsilon, false, key);
      float* gates = key + op_.key_dim;
      for (int64_t head = key_head * group_; head < (key_head + 1) * group_; ++head, gates += kDeltaGates) {
        gates[kDecay] = std::exp(-rates[head] * softplus(in(3)[head] + dt_bias[head]));
        gates[kBeta] = 1 / (1 + std::exp(-in(4)[head]));
      }
    }
  };
}

void DeltaRuleTask::advance(int64_t block, const Segment& segment) const {
  const auto [head, offset, size] = blocks_[block];
  const int64_t column = head * op_.value_dim + offset / op_.key_dim;
  const float* shared = inputs(head / group_, segment.first_row);
  const ValueId values = node_.inputs[2];
  step_.kernels.delta_rule({
      .from = segment.from,
      .to = segment.to,
      .upcoming = segment.upcoming,
      .key_dim = op_.key_dim,
      .columns = size / op_.key_dim,
      .tokens = segment.rows,
      .inputs = {shared, input_floats_},
      .gates = shared + 2 * op_.key_dim + head % group_ * kDeltaGates,
      .values = {step_.row(values, segment.first_row) + column, step_.stride(values)},
      .out = {step_.row(node_.output, segment.first_row) + column, step_.stride(node_.output)},
  });
}

}  // namespace telquel::cpu
