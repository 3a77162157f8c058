#pragma once

#include <optional>

#include "backends/cpu/kernels.h"

namespace telquel::cpu {

// The machine's peak memory bandwidth and FLOPS, for comparison with measured speeds.
struct Peaks {
  double read_gbps;
  double f32_gflops;
  std::optional<double> bf16_gflops;
};

Peaks measure_peaks(const KernelTable& kernels, int threads);

}  // namespace telquel::cpu
