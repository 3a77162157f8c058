#pragma once

#include <vector>

#include "backends/cpu/step.h"
#include "backends/cpu/weights.h"

namespace telquel::cpu {

// A matrix together with the kernel that multiplies by it. The Matrix must outlive this object.
class BoundMatrix {
 public:
  struct Strip {
    int64_t first_row;
    int64_t rows;
    const std::byte* packed;  // the packed inputs, from a token that starts a tile
    int64_t tokens;
    int64_t packed_tokens;  // all of the tokens that were packed together
  };

  BoundMatrix(const Step& step, const Matrix& matrix);

  void load(WeightStore& store, Residency residency) { stored_ = store.bind(*matrix_, choice_, residency); }
  // Places the matrix's rows on NUMA nodes. They start at row `first` among the `total` rows of a task.
  void place(const WeightStore& store, int64_t first, int64_t total) const {
    store.place(stored_, first, first + matrix_->rows, total);
  }

  const Matrix& matrix() const { return *matrix_; }
  int64_t packed_bytes() const { return choice_.kernel->packed_bytes(matrix_->cols); }  // per token
  int64_t strip_rows() const { return choice_.kernel->strip_rows; }
  int64_t workspace_bytes() const;
  bool packs_like(const BoundMatrix& other) const;
  const std::byte* codes(int64_t row) const {
    return stored_.weights.codes + (stored_.first_row + row) * stored_.weights.row_bytes;
  }

  void pack(const float* x, int64_t token, int64_t tokens, std::byte* packed) const;
  // `upcoming` points at the weights that this thread will probably multiply next, for prefetching.
  void multiply(const Strip& strip, Epilogue epilogue, const std::byte* upcoming, std::byte* workspace) const;

 private:
  int64_t decoded_bytes() const;
  void pad_blocks(Product& product) const;
  void decode(const Strip& strip, Product& product) const;
  bool has_nan_codes(const Strip& strip) const;

  const Step* step_;
  const Matrix* matrix_;
  KernelChoice choice_;
  BoundWeights stored_;
  // The state of has_nan_codes(). The threads of a step share it through std::atomic_ref.
  mutable int64_t first_step_ = 0;  // the first step that used this matrix; 0 if none has
  mutable bool has_nan_ = false;
};

// The rows of weights in one work item. With few tokens, a taller strip saves no work, and smaller items
// balance the threads better.
constexpr int64_t rows_per_item(int64_t tokens) { return tokens <= 2 * kTokenTile ? 16 : kStripRows; }

}  // namespace telquel::cpu
