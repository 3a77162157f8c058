#include "backends/cpu/linear_task.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel::cpu {

LinearTask::LinearTask(const Step& step, const Kernel& kernel, bool round_inputs, BufferSizes& sizes)
    : step_(step), input_(kernel.reads[0]), rows_(kernel.rows) {
  const auto bind = [&](const Linear* op) {
    return Bound{op, choose_kernel(step.kernels, op->weight, round_inputs)};
  };
  for (const Projection& projection : kernel.projections) {
    Branch& branch = branches_.emplace_back(Branch{projection, bind(projection.linear)});
    if (projection.up != nullptr) branch.up = bind(projection.up);
  }
  place_inputs(sizes);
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
  const int64_t cols = step_.program.values[input_].width;
  const std::vector<Bound*> all = matrices();
  int64_t bytes = 0;
  for (Bound* bound : all) {
    const KernelChoice& choice = bound->choice;
    const Bound* first_alike = *std::ranges::find_if(all, [&](const Bound* other) {
      return other->choice.kernel->pack == choice.kernel->pack && other->choice.order == choice.order;
    });
    bound->packs = first_alike == bound;
    bound->packed_offset = bound->packs ? bytes : first_alike->packed_offset;
    if (bound->packs) bytes += round_up(choice.kernel->packed_bytes(cols) * step_.most(rows_), 64);
    sizes.workspace = std::max<int64_t>(
        sizes.workspace, sizeof(Workspace) + (choice.decodes_first ? 4 * kStripRows * cols : 0));
  }
  sizes.packed = std::max(sizes.packed, bytes);
}

void LinearTask::load(WeightStore& store) {
  for (Bound* bound : matrices()) {
    bound->stored = store.bind(bound->op->weight, bound->choice);
    if (bound->op->bias) bound->bias = bound->op->bias->decoded_row(0);
  }
}

RowAction LinearTask::pack_action() {
  return [this, all = matrices()](int64_t row) {
    for (const Bound* bound : all) {
      if (!bound->packs) continue;
      const std::vector<int32_t>& order = bound->choice.order;
      bound->choice.kernel->pack({step_.row(input_, row), bound->op->weight.cols,
                                  order.empty() ? nullptr : order.data(), row, step_.count(rows_),
                                  step_.packed + bound->packed_offset});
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

const LinearTask::Branch& LinearTask::branch_of(int64_t item) const {
  return *(std::ranges::upper_bound(branches_, item, {}, &Branch::first_item) - 1);
}

// Where the worker's share began the last time, which in decoding is where it will begin again.
std::span<const std::byte> LinearTask::first_weights(int worker) const {
  constexpr int64_t kMostBytes = 128 << 10;
  if (items_per_block_ == 0) return {};
  const int64_t item = ThreadPool::share_start(items_per_block_, worker, step_.threads);
  const Branch& branch = branch_of(item);
  const BoundWeights& stored = branch.linear.stored;
  const int64_t row = (item - branch.first_item) * item_rows_;
  const int64_t bytes =
      std::min(kMostBytes, (branch.linear.op->weight.rows - row) * stored.weights.row_bytes);
  return {stored.weights.codes + (stored.first_row + row) * stored.weights.row_bytes,
          static_cast<size_t>(bytes)};
}

std::span<const std::byte> LinearTask::upcoming(int worker) const {
  if (successor_ == nullptr) return {};
  return successor_->first_weights(worker);
}

void LinearTask::run(int64_t begin, int64_t end, int worker) {
  auto& workspace = *reinterpret_cast<Workspace*>(step_.workspace(worker));
  while (begin < end) {
    const int64_t item = begin % items_per_block_;
    const Branch& branch = branch_of(item);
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
    return bound.stored.weights.codes + (bound.stored.first_row + row) * bound.stored.weights.row_bytes;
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
  const MatrixKernel& kernel = *bound.choice.kernel;
  const Matrix& matrix = bound.op->weight;
  if (!bound.bias.empty()) epilogue.bias = &bound.bias[strip.first_row];
  if (!bound.stored.row_scales.empty()) epilogue.row_scales = &bound.stored.row_scales[strip.first_row];
  epilogue.scale = matrix.factor;
  Product product{
      .weights = bound.stored.weights,
      .first_row = bound.stored.first_row + strip.first_row,
      .rows = strip.rows,
      .packed = step_.packed + bound.packed_offset + strip.first_token * kernel.packed_bytes(matrix.cols),
      .tokens = std::min(block_tokens_, tokens_ - strip.first_token),
      .epilogue = epilogue,
      .upcoming = upcoming,
      .spare_caches = step_.spare_caches,
      .workspace = &workspace.product,
  };
  if (bound.choice.decodes_first) {
    auto* decoded = reinterpret_cast<float*>(&workspace + 1);
    for (int64_t row = 0; row < strip.rows; ++row) {
      matrix.decode_row(strip.first_row + row,
                        {decoded + row * matrix.cols, static_cast<size_t>(matrix.cols)});
    }
    product.weights = {reinterpret_cast<const std::byte*>(decoded), 4 * matrix.cols, matrix.cols,
                       Codes::kF32};
    product.upcoming = product.weights.codes;
    product.first_row = 0;
    product.epilogue.scale = 1;
  }
  kernel.multiply(product);
}

}  // namespace telquel::cpu
