#define TELQUEL_BUILD avx512
#define TELQUEL_SIMD_AVX512
#include "backends/cpu/kernels/table.h"

namespace telquel::cpu {

const KernelTable& avx512_kernels() {
  static constexpr KernelTable kKernels = avx512::make_kernels("avx512");
  return kKernels;
}

}  // namespace telquel::cpu
