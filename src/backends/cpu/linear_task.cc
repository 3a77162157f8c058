#include "backends/cpu/linear_task.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel::cpu {

LinearTask::LinearTask(const Step& step, const FusedGroup& fused, BufferSizes& sizes)
    : step_(step), input_(fused.reads[0]), rows_(fused.rows) {
  for (const Projection& projection : fused.projections) {
    if (projection.linear->groups > 1) {
      add_groups(projection);
      continue;
    }
    Branch& branch =
        branches_.emplace_back(Branch{projection, {projection.linear, {step, projection.linear->weight}}});
    if (projection.up != nullptr) branch.up = Bound{projection.up, {step, projection.up->weight}};
  }
  place_inputs(sizes);
}

void LinearTask::add_groups(const Projection& projection) {
  const Linear& whole = *projection.linear;
  const int64_t rows = whole.weight.rows / whole.groups;
  for (int64_t i = 0; i < whole.groups; ++i) {
    const Linear& group = groups_.emplace_back(whole.slice_outputs(i * rows, rows));
    branches_.push_back({projection, {&group, {step_, group.weight}, i * group.weight.cols}, {}, i * rows});
  }
}

std::vector<LinearTask::Bound*> LinearTask::matrices() {
  std::vector<Bound*> all;
  for (Branch& branch : branches_) {
    all.push_back(&branch.linear);
    if (branch.up) all.push_back(&*branch.up);
  }
  return all;
}

void LinearTask::place_inputs(BufferSizes& sizes) {
  const std::vector<Bound*> all = matrices();
  int64_t bytes = 0;
  for (Bound* bound : all) {
    const Bound* first_alike = *std::ranges::find_if(all, [&](const Bound* other) {
      return other->first_input == bound->first_input &&
             other->weight.matrix().cols == bound->weight.matrix().cols &&
             other->weight.packs_like(bound->weight);
    });
    bound->packs = first_alike == bound;
    bound->packed_offset = bound->packs ? bytes : first_alike->packed_offset;
    if (bound->packs) bytes += round_up(bound->weight.packed_bytes() * step_.most(rows_), 64);
    strip_rows_ = std::min(strip_rows_, bound->weight.strip_rows());
    sizes.workspace = std::max(sizes.workspace, kGateBytes + bound->weight.workspace_bytes());
  }
  sizes.packed = std::max(sizes.packed, bytes);
}

void LinearTask::load(WeightStore& store, Residency residency) {
  for (Bound* bound : matrices()) {
    bound->weight.load(store, residency);
    if (bound->op->bias) bound->bias = bound->op->bias->decoded_row(0);
  }
  int64_t total = 0;
  for (const Branch& branch : branches_) total += branch.linear.op->weight.rows;
  int64_t first = 0;
  for (const Branch& branch : branches_) {
    branch.linear.weight.place(store, first, total);
    if (branch.up) branch.up->weight.place(store, first, total);
    first += branch.linear.op->weight.rows;
  }
}

RowAction LinearTask::pack_action() {
  return [this, all = matrices()](int64_t row) {
    for (const Bound* bound : all) {
      if (!bound->packs) continue;
      bound->weight.pack(step_.row(input_, row) + bound->first_input, row, step_.count(rows_),
                         step_.packed + bound->packed_offset);
    }
  };
}

int64_t LinearTask::prepare() {
  tokens_ = step_.count(rows_);
  if (tokens_ == 0) return 0;
  item_rows_ = rows_per_item(tokens_);
  items_per_block_ = 0;
  for (Branch& branch : branches_) {
    branch.first_item = items_per_block_;
    items_per_block_ += ceil_div(branch.linear.op->weight.rows, item_rows_);
  }
  // Each block of tokens dequantises the weights again, so tokens are split only as far as is needed to keep
  // every thread busy.
  constexpr int64_t kSmallestBlock = 8 * kTokenTile;
  const int64_t wanted = step_.threads == 1 ? 1 : ceil_div(8 * step_.threads, items_per_block_);
  const int64_t blocks = std::max(ceil_div(tokens_, kTokenBlock), std::min(wanted, tokens_ / kSmallestBlock));
  block_tokens_ = round_up(ceil_div(tokens_, blocks), kTokenTile);
  return items_per_block_ * ceil_div(tokens_, block_tokens_);
}

const LinearTask::Branch& LinearTask::branch_of(int64_t item) const {
  return *(std::ranges::upper_bound(branches_, item, {}, &Branch::first_item) - 1);
}

// Returns the weights that this worker will probably read first, for prefetching. In decoding, a worker's
// share of the work items starts at the same place in every step.
std::span<const std::byte> LinearTask::first_weights(int worker) const {
  constexpr int64_t kMostBytes = 128 << 10;
  if (items_per_block_ == 0) return {};
  const int64_t item = ThreadPool::share_start(items_per_block_, worker, step_.threads);
  const Branch& branch = branch_of(item);
  const BoundMatrix& weight = branch.linear.weight;
  const std::byte* first = weight.codes((item - branch.first_item) * item_rows_);
  return {first, static_cast<size_t>(std::min(kMostBytes, weight.codes(weight.matrix().rows) - first))};
}

std::span<const std::byte> LinearTask::upcoming(int worker) const {
  if (successor_ == nullptr) return {};
  return successor_->first_weights(worker);
}

void LinearTask::run(int64_t begin, int64_t end, int worker) {
  while (begin < end) {
    const int64_t item = begin % items_per_block_;
    const Branch& branch = branch_of(item);
    const int64_t first_row = (item - branch.first_item) * item_rows_;
    const int64_t rows =
        std::min({strip_rows_, (end - begin) * item_rows_, branch.linear.op->weight.rows - first_row});
    run_strip(branch, {first_row, rows, begin / items_per_block_ * block_tokens_}, step_.workspace(worker));
    begin += ceil_div(rows, item_rows_);
  }
}

void LinearTask::run_strip(const Branch& branch, const Strip& strip, std::byte* workspace) const {
  const auto corner = [&](ValueId value) {
    return step_.row(value, strip.first_token) + branch.first_output + strip.first_row;
  };
  const Projection& projection = branch.projection;
  const std::byte* next_strip = branch.linear.weight.codes(strip.first_row + strip.rows);
  auto* gates = reinterpret_cast<float*>(workspace);

  Epilogue last{.out = {corner(projection.output), step_.stride(projection.output)}};
  if (projection.addend != kNoValue)
    last.addend = {corner(projection.addend), step_.stride(projection.addend)};
  if (branch.up) {
    const Epilogue gate{.function = projection.function, .out = {gates, strip_rows_}};
    multiply(branch.linear, strip, gate, branch.up->weight.codes(strip.first_row), workspace);
    last.factor = {gates, strip_rows_};
    multiply(*branch.up, strip, last, next_strip, workspace);
  } else {
    last.function = projection.function;
    multiply(branch.linear, strip, last, next_strip, workspace);
  }
}

void LinearTask::multiply(const Bound& bound, const Strip& strip, Epilogue epilogue,
                          const std::byte* upcoming, std::byte* workspace) const {
  if (!bound.bias.empty()) epilogue.bias = &bound.bias[strip.first_row];
  const std::byte* packed =
      step_.packed + bound.packed_offset + strip.first_token * bound.weight.packed_bytes();
  bound.weight.multiply(
      {strip.first_row, strip.rows, packed, std::min(block_tokens_, tokens_ - strip.first_token), tokens_},
      epilogue, upcoming, workspace + kGateBytes);
}

}  // namespace telquel::cpu
