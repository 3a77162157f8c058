#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/row_task.h"
#include "backends/cpu/weights.h"

namespace telquel::cpu {

// The matrix products of one input. An item is a few outputs of one projection, for a block of tokens.
class LinearTask final : public Task {
 public:
  LinearTask(const Step& step, const Kernel& kernel, bool round_inputs, BufferSizes& sizes);

  void load(WeightStore& store);

  // Must have run on every row of the input first.
  RowAction pack_action() const;

  int64_t prepare() override;
  void run(int64_t begin, int64_t end, int worker) override;

 private:
  struct Packing {
    const MatrixKernel* kernel;
    int64_t offset;  // in Step::packed
  };
  struct Bound {
    const Linear* op;
    Packing input;
    Weights weights;
    std::vector<float> bias;
  };
  struct Branch {
    Projection projection;
    Bound linear;
    std::optional<Bound> up;
    int64_t first_item = 0;
  };
  struct Strip {
    int64_t first_row;
    int64_t rows;
    int64_t first_token;
  };
  struct Workspace {
    ProductWorkspace product;
    float gates[kTokenBlock * kStripRows];
  };

  Bound bind(const Linear& op, bool round_inputs);
  void run_strip(const Branch& branch, const Strip& strip, Workspace& workspace) const;
  void multiply(const Bound& bound, const Strip& strip, Epilogue epilogue, const std::byte* upcoming,
                Workspace& workspace) const;

  const Step& step_;
  ValueId input_;
  Rows rows_;
  std::vector<Branch> branches_;
  std::vector<Packing> packings_;  // one for each layout that the branches need
  int64_t packed_bytes_ = 0;

  int64_t tokens_ = 0;
  int64_t block_tokens_ = 0;
  int64_t item_rows_ = 0;
  int64_t items_per_block_ = 0;
};

}  // namespace telquel::cpu
