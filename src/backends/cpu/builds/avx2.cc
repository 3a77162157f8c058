#define TELQUEL_BUILD avx2
#define TELQUEL_SIMD_AVX2
#include "backends/cpu/kernels/table.h"

namespace telquel::cpu {

const KernelTable& avx2_kernels() {
  static constexpr KernelTable kKernels = avx2::make_kernels("avx2");
  return kKernels;
}

}  // namespace telquel::cpu
