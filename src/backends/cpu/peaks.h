#pragma once

#include <optional>

#include "backends/cpu/kernels.h"

namespace telquel::cpu {

// What the machine can do at best, to hold measured speeds against.
struct Peaks {
  double read_gbps;
  double f32_gflops;
  std::optional<double> bf16_gflops;
};

Peaks measure_peaks(const KernelTable& kernels, int threads);

}  // namespace telquel::cpu
