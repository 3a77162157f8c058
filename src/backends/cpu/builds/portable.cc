#define TELQUEL_BUILD portable

#include "backends/cpu/kernels/table.h"

namespace telquel::cpu {

const KernelTable& portable_kernels() {
  static constexpr KernelTable kKernels = portable::make_kernels("portable");
  return kKernels;
}

}  // namespace telquel::cpu
