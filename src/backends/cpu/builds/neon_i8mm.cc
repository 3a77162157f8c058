// The NEON build with dot products, with int8 matrix products added.

#define TELQUEL_BUILD neon_i8mm
#define TELQUEL_SIMD_NEON
#include "backends/cpu/kernels/quantised_int8.h"

namespace telquel::cpu {

const KernelTable& neon_i8mm_kernels() {
  static const KernelTable kKernels = [] {
    KernelTable kernels = neon_dotprod_kernels();
    kernels.name = "neon+i8mm";
    kernels.int8_product = neon_i8mm::int8_product;
    return kernels;
  }();
  return kKernels;
}

}  // namespace telquel::cpu
