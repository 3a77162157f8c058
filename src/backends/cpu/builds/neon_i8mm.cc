// The NEON build, with int8 matrix products added.

#define TELQUEL_BUILD neon_i8mm
#define TELQUEL_SIMD_NEON
#include "backends/cpu/kernels/quantised_int8.h"

namespace telquel::cpu {

const KernelTable& neon_i8mm_kernels() {
  static const KernelTable kKernels = neon_i8mm::with_int8_product(neon_kernels(), "neon+i8mm");
  return kKernels;
}

}  // namespace telquel::cpu
