// The NEON build, with integer dot products added.

#define TELQUEL_BUILD neon_dotprod
#define TELQUEL_SIMD_NEON
#include "backends/cpu/kernels/integer_table.h"

namespace telquel::cpu {

const KernelTable& neon_dotprod_kernels() {
  static const KernelTable kKernels = neon_dotprod::with_integer_products(neon_kernels(), "neon+dotprod");
  return kKernels;
}

}  // namespace telquel::cpu
