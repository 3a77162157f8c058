#pragma once

#include <memory>

#include "backends/cpu/kernels.h"
#include "base/os/placement.h"
#include "program/device.h"

namespace telquel::cpu {

struct CpuOptions {
  const KernelTable* kernels;
  int threads;
  bool allow_16_bit;        // allows bf16 matrix inputs and KV cache, unless the checkpoint is F32
  bool allow_int8 = false;  // allows int8 inputs to integer and FP4 matrices
  std::shared_ptr<const Placement> placement;  // null on one NUMA node
  const Program* whole = nullptr;              // the unsplit program, so that all stages choose one precision
};

std::unique_ptr<Device> make_cpu_device(const CpuOptions& options);

}  // namespace telquel::cpu
