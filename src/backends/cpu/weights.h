#pragma once

#include <map>
#include <span>
#include <vector>

#include "backends/cpu/kernels.h"
#include "base/os/memory.h"
#include "base/thread_pool.h"
#include "tensor/matrix.h"

namespace telquel::cpu {

struct KernelChoice {
  const MatrixKernel* kernel;
  // Set if no kernel reads this weight format or group size in the arithmetic that is allowed. Each strip is
  // then dequantised at every use: blocks by KernelTable::dequantise_blocks(), and others by
  // Matrix::decode_row().
  bool decodes_first = false;
  // For scattered groups (GPTQ's act-order): the columns, sorted by group. Weights and inputs are both put in
  // this order.
  std::vector<int32_t> order;
};

KernelChoice choose_kernel(const KernelTable& kernels, const Matrix& matrix, bool round_inputs);

// Whether the kernels read the weights directly from the mapped file, without a repacked copy.
bool reads_in_place(const Matrix& matrix);

// When mapped weights are read from disk: on first use, at load, or at load and then locked in memory.
enum class Residency { kOnDemand, kPreloaded, kPinned };

struct BoundWeights {
  Weights weights{};
  int64_t first_row = 0;
  std::vector<float> row_scales;  // for the epilogue, when the kernel applies no scales
};

// Puts matrices in the form that their kernels read. Most are read in place, from the mapped file. The
// others get a lossless copy, which takes the place of their mapped pages in memory.
class WeightStore {
 public:
  explicit WeightStore(ThreadPool& pool) : pool_(pool) {}

  BoundWeights bind(const Matrix& matrix, const KernelChoice& choice, Residency residency);

  // Places the matrix's rows on NUMA nodes: see ThreadPool::place_rows().
  void place(const BoundWeights& bound, int64_t first, int64_t end, int64_t total) const;

 private:
  std::byte* allocate(int64_t bytes);
  void read_in(const Plane& plane, Residency residency, bool huge);
  Scales bind_scales(const Matrix& matrix);
  void bind_zeros(const Matrix& matrix, Weights& weights);
  void release_neighbours(std::span<const std::byte> copied);

  ThreadPool& pool_;
  std::vector<Mapping> arenas_;
  int64_t arena_used_ = 0;
  // The codes that were copied and released, by their end.
  std::map<const std::byte*, std::span<const std::byte>> released_;
};

}  // namespace telquel::cpu
