// The AVX-512 build, with integer dot products added.

#define TELQUEL_BUILD avx512_vnni
#define TELQUEL_SIMD_AVX512
#include "backends/cpu/kernels/integer_table.h"

namespace telquel::cpu {

const KernelTable& avx512_vnni_kernels() {
  static const KernelTable kKernels = avx512_vnni::with_integer_products(avx512_kernels(), "avx512+vnni");
  return kKernels;
}

}  // namespace telquel::cpu
