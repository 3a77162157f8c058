#define TELQUEL_BUILD avx2
#define TELQUEL_SIMD_AVX2
#include "backends/cpu/kernels/table.h"

namespace telquel::cpu {

const Kernels& avx2_kernels() {
  static constexpr Kernels kKernels = avx2::make_kernels("avx2");
  return kKernels;
}

}  // namespace telquel::cpu
