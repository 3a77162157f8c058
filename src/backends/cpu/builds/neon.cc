#define TELQUEL_BUILD neon
#define TELQUEL_SIMD_NEON
#include "backends/cpu/kernels/table.h"

namespace telquel::cpu {

const Kernels& neon_kernels() {
  static constexpr Kernels kKernels = neon::make_kernels("neon");
  return kKernels;
}

}  // namespace telquel::cpu
