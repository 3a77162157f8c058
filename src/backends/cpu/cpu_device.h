#pragma once

#include <memory>

#include "backends/cpu/kernels.h"
#include "base/os/placement.h"
#include "program/device.h"

namespace telquel::cpu {

struct CpuOptions {
  const KernelTable* kernels;
  int threads;
  bool allow_16_bit;        // for matrix inputs and the cache, unless the checkpoint is F32
  bool allow_int8 = false;  // for the inputs of integer and FP4 matrices
  std::shared_ptr<const Placement> placement;  // null on one NUMA node
  const Program* whole = nullptr;              // if the device gets stages of it, which must all round alike
};

std::unique_ptr<Device> make_cpu_device(const CpuOptions& options);

}  // namespace telquel::cpu
