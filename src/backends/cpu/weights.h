#pragma once

#include <vector>

#include "backends/cpu/kernels.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "checkpoint/matrix.h"

namespace telquel::cpu {

const MatrixKernel& kernel_for(const Kernels& kernels, const Matrix& matrix, bool round_inputs);

// Puts matrices in the form that their kernels read. Most are read in place, from the mapped file. The
// others get a lossless copy, which takes the place of their mapped pages in memory.
class WeightStore {
 public:
  // With `preload`, mapped weights are read in now rather than by the first step.
  WeightStore(ThreadPool& pool, bool preload) : pool_(pool), preload_(preload) {}

  Weights bind(const Matrix& matrix);

 private:
  ThreadPool& pool_;
  bool preload_;
  std::vector<Mapping> copies_;
};

}  // namespace telquel::cpu
