#define TELQUEL_BUILD avx512_bf16
#define TELQUEL_SIMD_AVX512
#include "backends/cpu/kernels/table.h"

namespace telquel::cpu {

const Kernels& avx512_bf16_kernels() {
  static constexpr Kernels kKernels = avx512_bf16::make_kernels("avx512+bf16");
  return kKernels;
}

}  // namespace telquel::cpu
