#include "backends/cpu/shared_attention_task.h"

#include <algorithm>
#include <utility>

#include "base/numbers.h"

namespace telquel::cpu {
namespace {

constexpr int64_t kSlots = 256;  // spans whose results Step::partials holds; a step with more is not split

// Attention over a list of keys. A subclass says which keys those are.
class ListedAttentionTask : public SplitTask {
 protected:
  // `sinks` has a score for each head, or is empty.
  ListedAttentionTask(const Step& step, const Node& node, BufferSizes& sizes, const PageLayout::Cache& keys,
                      int64_t heads, float scale, std::vector<float> sinks)
      : SplitTask(step, kSlots),
        node_(node),
        kernel_(step.attention()),
        scale_(scale),
        sinks_(std::move(sinks)),
        heads_(heads),
        kv_heads_(keys.layout.heads),
        shape_{nullptr, heads / kv_heads_, round_up(heads / kv_heads_, 16), keys.layout.head_dim,
               keys.padded_dim},
        head_floats_(shape_.padded_dim + kPartialExtra),
        slot_floats_(heads * head_floats_) {
    const int64_t span_floats = kSharedSpanKeys * (2 * (shape_.padded_dim + 16) + shape_.padded_heads);
    sizes.workspace = std::max(sizes.workspace, 4 * (2 * slot_floats_ + query_floats() + span_floats));
    sizes.partials = std::max(sizes.partials, 4 * kSlots * slot_floats_);
  }

  virtual int64_t keys(int64_t row) const = 0;
  // Points the job at job.count keys and values, from place `first` of the row's list.
  virtual void list(int64_t row, int64_t kv_head, int64_t first, SharedJob& job) const = 0;

  int64_t most_picks() const { return step_.program.values[node_.inputs[1]].width; }
  int64_t pick(int64_t row, int64_t index) const {
    return static_cast<int64_t>(step_.row(node_.inputs[1], row)[index]);
  }

  const Node& node_;

 private:
  // A worker's workspace holds the softmax totals, one span's partial results, the queries, and then the
  // kernel's workspace.
  float* totals(int worker) const { return reinterpret_cast<float*>(step_.workspace(worker)); }
  int64_t query_floats() const { return shape_.padded_heads * shape_.padded_dim; }
  // Where the heads that share a key-value head start, in totals and in partials.
  int64_t offset_of(int64_t kv_head) const { return kv_head * shape_.heads * head_floats_; }

  int64_t parts(int64_t row) const final { return ceil_div(keys(row), kSharedSpanKeys); }

  SharedJob open(int64_t row, int64_t kv_head, int worker) const {
    SharedJob job{.queries = shape_, .partials = totals(worker) + slot_floats_};
    job.queries.data = job.partials + slot_floats_;
    job.workspace = job.queries.data + query_floats();
    kernel_.load_shared_queries(step_.row(node_.inputs[0], row) + kv_head * shape_.heads * shape_.dim, scale_,
                                job.queries, job.workspace);
    return job;
  }

  void attend(int64_t row, int64_t kv_head, int64_t span, SharedJob& job) const {
    job.count = std::min(kSharedSpanKeys, keys(row) - span * kSharedSpanKeys);
    list(row, kv_head, span * kSharedSpanKeys, job);
    kernel_.attend_shared(job);
  }

  // Each softmax starts from its sink, or else empty.
  void start(float* totals) const {
    std::fill_n(totals, slot_floats_, 0);
    for (const float sink : sinks_) {
      totals[shape_.padded_dim + kHighestScore] = sink;
      totals[shape_.padded_dim + kTotalWeight] = 1;
      totals += head_floats_;
    }
  }

  void merge(const float* partials, int64_t heads, float* totals) const {
    for (int64_t at = 0; at < heads * head_floats_; at += head_floats_)
      step_.kernels.merge(partials + at, shape_.padded_dim, totals + at);
  }

  void write(int64_t row, const float* totals) const {
    for (int64_t head = 0; head < heads_; ++head, totals += head_floats_) {
      step_.kernels.scale(totals, shape_.dim, 1 / totals[shape_.padded_dim + kTotalWeight],
                          step_.row(node_.output, row) + head * shape_.dim);
    }
  }

  void run_row(int64_t row, int worker) const final {
    start(totals(worker));
    for (int64_t kv_head = 0; kv_head < kv_heads_; ++kv_head) {
      SharedJob job = open(row, kv_head, worker);
      for (int64_t span = 0; span < parts(row); ++span) {
        attend(row, kv_head, span, job);
        merge(job.partials, shape_.heads, totals(worker) + offset_of(kv_head));
      }
    }
    write(row, totals(worker));
  }

  void run_parts(int64_t row, int64_t begin, int64_t end, int64_t first_slot, int worker) const final {
    for (int64_t kv_head = 0; kv_head < kv_heads_; ++kv_head) {
      SharedJob job = open(row, kv_head, worker);
      for (int64_t span = begin; span < end; ++span) {
        job.partials = step_.partials + (first_slot + span) * slot_floats_ + offset_of(kv_head);
        attend(row, kv_head, span, job);
      }
    }
  }

  void join(int64_t row, int64_t first_slot, int worker) const final {
    start(totals(worker));
    for (int64_t span = 0; span < parts(row); ++span)
      merge(step_.partials + (first_slot + span) * slot_floats_, heads_, totals(worker));
    write(row, totals(worker));
  }

  const AttentionKernel& kernel_;
  float scale_;
  std::vector<float> sinks_;
  int64_t heads_;
  int64_t kv_heads_;
  SharedQueries shape_;  // for one key-value head
  int64_t head_floats_;
  int64_t slot_floats_;
};

// The list is the recent keys, and then the summaries.
class SharedAttentionTask final : public ListedAttentionTask {
 public:
  SharedAttentionTask(const Step& step, const Node& node, const AttendShared& op, BufferSizes& sizes)
      : ListedAttentionTask(step, node, sizes, step.page_layout.caches[op.recent], op.sinks.cols, op.scale,
                            op.sinks.decoded_row(0)),
        op_(op) {}

 private:
  int64_t recent_keys(int64_t row) const {
    return std::min<int64_t>(step_.batch->positions[row] + 1, step_.program.window(op_.recent));
  }

  int64_t keys(int64_t row) const override {
    const int64_t summaries =
        op_.summaries ? step_.program.finished_rows(*op_.summaries, step_.batch->positions[row]) : 0;
    return recent_keys(row) + (node_.inputs.size() > 1 ? std::min(summaries, most_picks()) : summaries);
  }

  const uint32_t* key(int64_t row, int64_t place) const {
    const int64_t after = place - recent_keys(row);
    if (after < 0)
      return step_.paged_caches->cache_row(op_.recent, *step_.batch, row,
                                           step_.batch->positions[row] + 1 + after);
    const int64_t index = node_.inputs.size() > 1 ? pick(row, after) : after;
    return step_.paged_caches->cache_row(op_.summaries.value_or(0), *step_.batch, row, index);
  }

  void list(int64_t row, int64_t /*kv_head*/, int64_t first, SharedJob& job) const override {
    job.keys_are_values = true;
    for (int64_t i = 0; i < job.count; ++i) job.keys[i] = job.values[i] = key(row, first + i);
  }

  const AttendShared& op_;
};

// The list is the keys of the picked blocks, and then those of the unfinished one, so it is ascending.
class BlockSparseAttentionTask final : public ListedAttentionTask {
 public:
  BlockSparseAttentionTask(const Step& step, const Node& node, const Attend& op, BufferSizes& sizes)
      : ListedAttentionTask(step, node, sizes, step.page_layout.caches[op.keys], op.heads, op.scale, {}),
        op_(op) {}

 private:
  int64_t length(int64_t row) const { return step_.batch->positions[row] + 1; }
  int64_t picked_keys(int64_t row) const {
    return std::min(length(row) / op_.block, most_picks()) * op_.block;
  }

  int64_t position_at(int64_t row, int64_t place) const {
    const int64_t after = place - picked_keys(row);
    return after < 0 ? pick(row, place / op_.block) * op_.block + place % op_.block
                     : length(row) / op_.block * op_.block + after;
  }

  int64_t skipped_keys(int64_t row) const {
    return position_at(row, 0) < op_.first_seen(length(row) - 1, kWholeSequence) ? 1 : 0;
  }

  int64_t keys(int64_t row) const override {
    return picked_keys(row) + length(row) % op_.block - skipped_keys(row);
  }

  void list(int64_t row, int64_t kv_head, int64_t first, SharedJob& job) const override {
    first += skipped_keys(row);
    for (int64_t i = 0; i < job.count; ++i) {
      const int64_t position = position_at(row, first + i);
      job.keys[i] = step_.paged_caches->cache_row(op_.keys, *step_.batch, row, position, kv_head);
      job.values[i] = step_.paged_caches->cache_row(op_.values, *step_.batch, row, position, kv_head);
    }
  }

  const Attend& op_;
};

}  // namespace

std::unique_ptr<SplitTask> make_shared_attention_task(const Step& step, const Node& node,
                                                      BufferSizes& sizes) {
  if (const auto* sparse = std::get_if<Attend>(&node.op))
    return std::make_unique<BlockSparseAttentionTask>(step, node, *sparse, sizes);
  return std::make_unique<SharedAttentionTask>(step, node, std::get<AttendShared>(node.op), sizes);
}

}  // namespace telquel::cpu
