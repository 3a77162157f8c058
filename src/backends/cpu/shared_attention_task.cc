#include "backends/cpu/shared_attention_task.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel::cpu {
namespace {

constexpr int64_t kSlots = 256;  // spans whose results Step::partials holds; a step with more is not split

class SharedAttentionTask final : public SplitTask {
 public:
  SharedAttentionTask(const Step& step, const Node& node, BufferSizes& sizes)
      : SplitTask(step, kSlots),
        node_(node),
        op_(std::get<AttendShared>(node.op)),
        kernel_(step.attention()),
        sinks_(op_.sinks.decoded_row(0)),
        shape_{nullptr, op_.sinks.cols, round_up(op_.sinks.cols, 16),
               step.page_layout.caches[op_.recent].layout.head_dim,
               step.page_layout.caches[op_.recent].padded_dim},
        head_floats_(shape_.padded_dim + kPartialExtra),
        slot_floats_(shape_.heads * head_floats_) {
    const int64_t span_floats = kSharedSpanKeys * (2 * (shape_.padded_dim + 16) + shape_.padded_heads);
    sizes.workspace = std::max(sizes.workspace, 4 * (2 * slot_floats_ + query_floats() + span_floats));
    sizes.partials = std::max(sizes.partials, 4 * kSlots * slot_floats_);
  }

 private:
  // A worker's workspace holds the softmax totals, one span's partial results, the queries, and then the
  // kernel's workspace.
  float* totals(int worker) const { return reinterpret_cast<float*>(step_.workspace(worker)); }
  int64_t query_floats() const { return shape_.padded_heads * shape_.padded_dim; }

  int64_t recent_keys(int64_t row) const {
    return std::min<int64_t>(step_.batch->positions[row] + 1, step_.program.window(op_.recent));
  }

  int64_t keys(int64_t row) const {
    int64_t summaries =
        op_.summaries ? step_.program.finished_rows(*op_.summaries, step_.batch->positions[row]) : 0;
    if (node_.inputs.size() > 1) summaries = std::min(summaries, step_.program.values[node_.inputs[1]].width);
    return recent_keys(row) + summaries;
  }

  const uint32_t* key(int64_t row, int64_t place) const {
    const int64_t after = place - recent_keys(row);
    if (after < 0)
      return step_.paged_caches->cache_row(op_.recent, *step_.batch, row,
                                           step_.batch->positions[row] + 1 + after);
    const int64_t index =
        node_.inputs.size() > 1 ? static_cast<int64_t>(step_.row(node_.inputs[1], row)[after]) : after;
    return step_.paged_caches->cache_row(op_.summaries.value_or(0), *step_.batch, row, index);
  }

  int64_t parts(int64_t row) const override { return ceil_div(keys(row), kSharedSpanKeys); }

  SharedJob open(int64_t row, int worker) const {
    SharedJob job{.queries = shape_, .partials = totals(worker) + slot_floats_};
    job.queries.data = job.partials + slot_floats_;
    job.workspace = job.queries.data + query_floats();
    kernel_.load_shared_queries(step_.row(node_.inputs[0], row), op_.scale, job.queries, job.workspace);
    return job;
  }

  void attend(int64_t row, int64_t span, SharedJob& job) const {
    job.count = std::min(kSharedSpanKeys, keys(row) - span * kSharedSpanKeys);
    for (int64_t i = 0; i < job.count; ++i) job.rows[i] = key(row, span * kSharedSpanKeys + i);
    kernel_.attend_shared(job);
  }

  // Initialises each head's softmax with its attention sink, which has a score but no value.
  void start(float* totals) const {
    for (const float sink : sinks_) {
      std::fill_n(totals, head_floats_, 0);
      totals[shape_.padded_dim + kHighestScore] = sink;
      totals[shape_.padded_dim + kTotalWeight] = 1;
      totals += head_floats_;
    }
  }

  void merge(const float* partials, float* totals) const {
    for (int64_t at = 0; at < slot_floats_; at += head_floats_)
      step_.kernels.merge(partials + at, shape_.padded_dim, totals + at);
  }

  void write(int64_t row, const float* totals) const {
    for (int64_t head = 0; head < shape_.heads; ++head, totals += head_floats_) {
      step_.kernels.scale(totals, shape_.dim, 1 / totals[shape_.padded_dim + kTotalWeight],
                          step_.row(node_.output, row) + head * shape_.dim);
    }
  }

  void run_row(int64_t row, int worker) const override {
    SharedJob job = open(row, worker);
    start(totals(worker));
    for (int64_t span = 0; span < parts(row); ++span) {
      attend(row, span, job);
      merge(job.partials, totals(worker));
    }
    write(row, totals(worker));
  }

  void run_parts(int64_t row, int64_t begin, int64_t end, int64_t first_slot, int worker) const override {
    SharedJob job = open(row, worker);
    for (int64_t span = begin; span < end; ++span) {
      job.partials = step_.partials + (first_slot + span) * slot_floats_;
      attend(row, span, job);
    }
  }

  void join(int64_t row, int64_t first_slot, int worker) const override {
    start(totals(worker));
    for (int64_t span = 0; span < parts(row); ++span)
      merge(step_.partials + (first_slot + span) * slot_floats_, totals(worker));
    write(row, totals(worker));
  }

  const Node& node_;
  const AttendShared& op_;
  const AttentionKernel& kernel_;
  std::vector<float> sinks_;
  SharedQueries shape_;
  int64_t head_floats_;
  int64_t slot_floats_;
};

}  // namespace

std::unique_ptr<SplitTask> make_shared_attention_task(const Step& step, const Node& node,
                                                      BufferSizes& sizes) {
  return std::make_unique<SharedAttentionTask>(step, node, sizes);
}

}  // namespace telquel::cpu
