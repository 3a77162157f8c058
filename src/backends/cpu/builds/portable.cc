#define TELQUEL_BUILD portable

#include "backends/cpu/kernels/table.h"

namespace telquel::cpu {

const Kernels& portable_kernels() {
  static constexpr Kernels kKernels = portable::make_kernels("portable");
  return kKernels;
}

}  // namespace telquel::cpu
