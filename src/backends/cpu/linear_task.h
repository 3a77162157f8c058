#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "backends/cpu/bound_matrix.h"
#include "backends/cpu/row_task.h"

namespace telquel::cpu {

// The matrix products of one input, such as a layer's queries, keys and values: GEMV in decoding and GEMM in
// prefill. A work item is a strip of rows of one matrix, for a block of tokens. kernels/matmul.h multiplies
// it.
class LinearTask final : public Task {
 public:
  LinearTask(const Step& step, const FusedGroup& fused, BufferSizes& sizes);

  void load(WeightStore& store, Residency residency);

  // Returns the action that converts a row of the input to the kernels' type and order. The action must run
  // on every row before this task does.
  RowAction pack_action();

  void set_successor(const LinearTask& next) { successor_ = &next; }

  int64_t prepare() override;
  void run(int64_t begin, int64_t end, int worker) override;
  std::span<const std::byte> upcoming(int worker) const override;

 private:
  struct Bound {
    const Linear* op;
    BoundMatrix weight;
    int64_t first_input = 0;
    int64_t packed_offset = 0;  // in Step::packed
    bool packs = true;          // false if it shares the packed input of an earlier matrix
    std::vector<float> bias;
  };
  struct Branch {
    Projection projection;
    Bound linear;
    std::optional<Bound> up;
    int64_t first_output = 0;
    int64_t first_item = 0;
  };
  struct Strip {
    int64_t first_row;
    int64_t rows;
    int64_t first_token;
  };
  // A worker's workspace holds the gate matrix's results for one strip, followed by the kernel's workspace.
  static constexpr int64_t kGateBytes = 4 * kTokenBlock * kTallStripRows;

  void add_groups(const Projection& projection);
  std::vector<Bound*> matrices();
  void place_inputs(BufferSizes& sizes);
  const Branch& branch_of(int64_t item) const;
  std::span<const std::byte> first_weights(int worker) const;
  void run_strip(const Branch& branch, const Strip& strip, std::byte* workspace) const;
  void multiply(const Bound& bound, const Strip& strip, Epilogue epilogue, const std::byte* upcoming,
                std::byte* workspace) const;

  const Step& step_;
  ValueId input_;
  Rows rows_;
  std::deque<Linear> groups_;  // the slices of grouped products, one for each Branch
  std::vector<Branch> branches_;
  const LinearTask* successor_ = nullptr;
  int64_t strip_rows_ = kTallStripRows;  // the most that all of the kernels take

  int64_t tokens_ = 0;
  int64_t block_tokens_ = 0;
  int64_t item_rows_ = 0;
  int64_t items_per_block_ = 0;
};

}  // namespace telquel::cpu
