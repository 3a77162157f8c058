#define TELQUEL_BUILD neon
#define TELQUEL_SIMD_NEON
#include "backends/cpu/kernels/table.h"

namespace telquel::cpu {

const KernelTable& neon_kernels() {
  static constexpr KernelTable kKernels = neon::make_kernels("neon");
  return kKernels;
}

}  // namespace telquel::cpu
