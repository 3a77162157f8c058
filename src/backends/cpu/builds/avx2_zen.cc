// The AVX2 build, with the FP8 kernels that suit AMD's Zen.

#define TELQUEL_BUILD avx2_zen
#define TELQUEL_SIMD_AVX2
#include "backends/cpu/kernels/fp8_by_shifts.h"

namespace telquel::cpu {

const KernelTable& avx2_zen_kernels() {
  static const KernelTable kKernels = [] {
    KernelTable kernels = avx2_kernels();
    kernels.name = "avx2+zen";
    kernels.f32_product = [](Codes codes, int64_t group) {
      if (codes == Codes::kE4M3 && group == 0) return avx2_zen::shifted_kernel<avx2_zen::ShiftedE4M3Reader>();
      if (codes == Codes::kE4M3 && group >= 128)
        return avx2_zen::shifted_kernel<avx2_zen::GroupedShiftedE4M3Reader>();
      return avx2_kernels().f32_product(codes, group);
    };
    return kernels;
  }();
  return kKernels;
}

}  // namespace telquel::cpu
