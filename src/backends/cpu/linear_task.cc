#include "backends/cpu/linear_task.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel::cpu {

LinearTask::LinearTask(const Step& step, const Kernel& kernel, bool round_inputs, BufferSizes& sizes)
    : step_(step), input_(kernel.reads[0]), rows_(kernel.rows) {
  for (const Projection& projection : kernel.projections) {
    Branch& branch = branches_.emplace_back(Branch{projection, bind(*projection.linear, round_inputs)});
    if (projection.up != nullptr) branch.up = bind(*projection.up, round_inputs);
  }
  sizes.packed = std::max(sizes.packed, packed_bytes_);
  sizes.workspace = std::max<int64_t>(sizes.workspace, sizeof(Workspace));
}

LinearTask::Bound LinearTask::bind(const Linear& op, bool round_inputs) {
  const MatrixKernel& kernel = kernel_for(step_.kernels, op.weight, round_inputs);
  for (const Packing& packing : packings_) {
    if (packing.kernel->pack == kernel.pack) return {&op, {&kernel, packing.offset}};
  }
  packings_.push_back({&kernel, packed_bytes_});
  packed_bytes_ += round_up(kernel.packed_bytes(op.weight.cols) * step_.most(rows_), 64);
  return {&op, packings_.back()};
}

void LinearTask::load(WeightStore& store) {
  const auto load_one = [&](Bound& bound) {
    bound.weights = store.bind(bound.op->weight);
    if (bound.op->bias) bound.bias = bound.op->bias->decoded_row(0);
  };
  for (Branch& branch : branches_) {
    load_one(branch.linear);
    if (branch.up) load_one(*branch.up);
  }
}

RowAction LinearTask::pack_action() const {
  return [this](int64_t row) {
    for (const Packing& packing : packings_) {
      packing.kernel->pack(step_.row(input_, row), step_.program.values[input_].width, row,
                           step_.count(rows_), step_.packed + packing.offset);
    }
  };
}

int64_t LinearTask::prepare() {
  tokens_ = step_.count(rows_);
  if (tokens_ == 0) return 0;
  // With few tokens a strip has nothing to amortise, and smaller items balance better.
  item_rows_ = tokens_ <= 2 * kTokenTile ? 16 : kStripRows;
  items_per_block_ = 0;
  for (Branch& branch : branches_) {
    branch.first_item = items_per_block_;
    items_per_block_ += ceil_div(branch.linear.op->weight.rows, item_rows_);
  }
  // Each block decodes the weights again, so tokens are split only to give every thread its share.
  constexpr int64_t kSmallestBlock = 8 * kTokenTile;
  const int64_t wanted = step_.threads == 1 ? 1 : ceil_div(8 * step_.threads, items_per_block_);
  const int64_t blocks = std::max(ceil_div(tokens_, kTokenBlock), std::min(wanted, tokens_ / kSmallestBlock));
  block_tokens_ = round_up(ceil_div(tokens_, blocks), kTokenTile);
  return items_per_block_ * ceil_div(tokens_, block_tokens_);
}

void LinearTask::run(int64_t begin, int64_t end, int worker) {
  auto& workspace = *reinterpret_cast<Workspace*>(step_.workspace(worker));
  while (begin < end) {
    const int64_t item = begin % items_per_block_;
    const Branch& branch = *(std::ranges::upper_bound(branches_, item, {}, &Branch::first_item) - 1);
    const int64_t first_row = (item - branch.first_item) * item_rows_;
    const int64_t rows =
        std::min({kStripRows, (end - begin) * item_rows_, branch.linear.op->weight.rows - first_row});
    run_strip(branch, {first_row, rows, begin / items_per_block_ * block_tokens_}, workspace);
    begin += ceil_div(rows, item_rows_);
  }
}

void LinearTask::run_strip(const Branch& branch, const Strip& strip, Workspace& workspace) const {
  const auto corner = [&](ValueId value) { return step_.row(value, strip.first_token) + strip.first_row; };
  const auto codes = [](const Bound& bound, int64_t row) {
    return bound.weights.codes + row * bound.weights.row_bytes;
  };
  const Projection& projection = branch.projection;
  const std::byte* next_strip = codes(branch.linear, strip.first_row + strip.rows);

  Epilogue last{.out = {corner(projection.output), step_.stride(projection.output)}};
  if (projection.addend != kNoValue)
    last.addend = {corner(projection.addend), step_.stride(projection.addend)};
  if (branch.up) {
    const Epilogue gate{.function = projection.function, .out = {workspace.gates, kStripRows}};
    multiply(branch.linear, strip, gate, codes(*branch.up, strip.first_row), workspace);
    last.factor = {workspace.gates, kStripRows};
    multiply(*branch.up, strip, last, next_strip, workspace);
  } else {
    last.function = projection.function;
    multiply(branch.linear, strip, last, next_strip, workspace);
  }
}

void LinearTask::multiply(const Bound& bound, const Strip& strip, Epilogue epilogue,
                          const std::byte* upcoming, Workspace& workspace) const {
  const MatrixKernel& kernel = *bound.input.kernel;
  if (!bound.bias.empty()) epilogue.bias = &bound.bias[strip.first_row];
  kernel.multiply({
      .weights = bound.weights,
      .first_row = strip.first_row,
      .rows = strip.rows,
      .packed =
          step_.packed + bound.input.offset + strip.first_token * kernel.packed_bytes(bound.weights.cols),
      .tokens = std::min(block_tokens_, tokens_ - strip.first_token),
      .epilogue = epilogue,
      .upcoming = upcoming,
      .workspace = &workspace.product,
  });
}

}  // namespace telquel::cpu
