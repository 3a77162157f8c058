#include "backends/cpu/select_task.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/row_math.h"
#include "base/numbers.h"

namespace telquel::cpu {
namespace {

constexpr int64_t kPartKeys = 4 * kKeysPerPage;
constexpr int64_t kMostSelectingRows = 8;  // Step::partials holds this many rows' scores at full context

int64_t most_parts(const Step& step, const Node& node) {
  return ceil_div(step.program.finished_rows(std::get<SelectKeys>(node.op).keys, step.limits.context),
                  kPartKeys);
}

class SelectTask final : public SplitTask {
 public:
  SelectTask(const Step& step, const Node& node, BufferSizes& sizes)
      : SplitTask(step, kMostSelectingRows * most_parts(step, node)),
        node_(node),
        op_(std::get<SelectKeys>(node.op)),
        cache_(step.page_layout.caches[op_.keys]),
        most_keys_(most_parts(step, node) * kPartKeys),
        ones_(op_.heads, 1) {
    sizes.workspace = std::max(sizes.workspace, 4 * (op_.heads * cache_.padded_dim + 2 * most_keys_));
    sizes.partials = std::max(sizes.partials, 4 * kMostSelectingRows * most_keys_);
  }

 private:
  // A worker's workspace holds the queries, followed by room for two sets of scores.
  float* queries(int worker) const { return reinterpret_cast<float*>(step_.workspace(worker)); }
  float* spare(int worker) const { return queries(worker) + op_.heads * cache_.padded_dim; }

  int64_t keys(int64_t row) const {
    return step_.program.finished_rows(op_.keys, step_.batch->positions[row]);
  }

  int64_t parts(int64_t row) const override {
    return keys(row) <= op_.count ? 0 : ceil_div(keys(row), kPartKeys);
  }

  void score(int64_t row, int64_t begin, int64_t end, float* scores, int worker) const {
    const AttentionKernel& kernel = step_.attention();
    for (int64_t head = 0; head < op_.heads; ++head) {
      kernel.load_query(step_.row(node_.inputs[0], row) + head * cache_.layout.head_dim,
                        cache_.layout.head_dim, 1, queries(worker) + head * cache_.padded_dim);
    }
    const int64_t end_key = std::min(end * kPartKeys, keys(row));
    const auto page = [&](int64_t key) {
      return step_.paged_caches->head(
          op_.keys, step_.batch->page(row, cache_.layout.pool, std::min(key, end_key - 1)), 0);
    };
    for (int64_t key = begin * kPartKeys; key < end_key; key += kKeysPerPage) {
      kernel.score_keys({{queries(worker), cache_.padded_dim},
                         node_.inputs.size() > 1 ? step_.row(node_.inputs[1], row) : ones_.data(),
                         op_.heads,
                         cache_.layout.head_dim,
                         page(key),
                         page(key + kKeysPerPage),
                         scores + key});
    }
  }

  void select(int64_t row, const float* scores, int worker) const {
    const std::span picks(step_.row(node_.output, row), op_.count);
    if (keys(row) > op_.count)
      return select_best({scores, static_cast<size_t>(keys(row))}, spare(worker), picks);
    std::ranges::fill(picks, -1);
    std::iota(picks.begin(), picks.begin() + keys(row), 0.F);
  }

  void run_row(int64_t row, int worker) const override {
    float* scores = spare(worker) + most_keys_;
    if (parts(row) > 0) score(row, 0, parts(row), scores, worker);
    select(row, scores, worker);
  }

  void run_parts(int64_t row, int64_t begin, int64_t end, int64_t first_slot, int worker) const override {
    score(row, begin, end, step_.partials + first_slot * kPartKeys, worker);
  }

  void join(int64_t row, int64_t first_slot, int worker) const override {
    select(row, step_.partials + first_slot * kPartKeys, worker);
  }

  const Node& node_;
  const SelectKeys& op_;
  const PageLayout::Cache& cache_;
  int64_t most_keys_;
  std::vector<float> ones_;  // the head weights of a node that has none
};

}  // namespace

std::unique_ptr<SplitTask> make_select_task(const Step& step, const Node& node, BufferSizes& sizes) {
  return std::make_unique<SelectTask>(step, node, sizes);
}

}  // namespace telquel::cpu
