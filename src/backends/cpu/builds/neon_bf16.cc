// The NEON i8mm build, with bf16 dot products added.

#define TELQUEL_BUILD neon_bf16
#define TELQUEL_SIMD_NEON
#include "backends/cpu/kernels/bf16_table.h"
#include "backends/cpu/kernels/dense.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/quantised_neon_bf16.h"

namespace telquel::cpu {
namespace neon_bf16 {
namespace {

// E5M2 has no bf16 kernel: converting it to f32 takes fewer instructions, and preserves its infinities.
const MatrixKernel* bf16_product(Codes codes, int64_t group) {
  switch (codes) {
    case Codes::kBf16:
      return matrix_kernel<Bf16Reader>();
    case Codes::kE4M3:
      return group == 0 ? matrix_kernel<E4M3InBf16Reader>() : matrix_kernel<GroupedE4M3InBf16Reader>();
    case Codes::kInt4:
    case Codes::kE2M1:
      return matrix_kernel<NibbleInBf16Reader<false>, NibbleInBf16Reader<true>>();
    default:
      return nullptr;
  }
}

}  // namespace
}  // namespace neon_bf16

const KernelTable& neon_bf16_kernels() {
  static const KernelTable kKernels =
      neon_bf16::with_bf16(neon_i8mm_kernels(), "neon+i8mm+bf16", neon_bf16::bf16_product);
  return kKernels;
}

}  // namespace telquel::cpu
