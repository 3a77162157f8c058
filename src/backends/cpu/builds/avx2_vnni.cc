// The AVX2 build, with integer dot products added.

#define TELQUEL_BUILD avx2_vnni
#define TELQUEL_SIMD_AVX2
#include "backends/cpu/kernels/integer_table.h"

namespace telquel::cpu {

const KernelTable& avx2_vnni_kernels() {
  static const KernelTable kKernels = avx2_vnni::with_integer_products(avx2_kernels(), "avx2+vnni");
  return kKernels;
}

}  // namespace telquel::cpu
