// The AVX2 build, with int8 dot products added.

#define TELQUEL_BUILD avx2_vnni
#define TELQUEL_SIMD_AVX2
#include "backends/cpu/kernels/quantised_int8.h"

namespace telquel::cpu {

const KernelTable& avx2_vnni_kernels() {
  static const KernelTable kKernels = avx2_vnni::with_int8_product(avx2_kernels(), "avx2+vnni");
  return kKernels;
}

}  // namespace telquel::cpu
