// The AVX-512 VNNI build, with bf16 dot products added.

#define TELQUEL_BUILD avx512_bf16
#define TELQUEL_SIMD_AVX512
#include "backends/cpu/kernels/bf16_table.h"
#include "backends/cpu/kernels/dense.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/quantised_bf16.h"

namespace telquel::cpu {
namespace avx512_bf16 {
namespace {

const MatrixKernel* bf16_product(Codes codes, int64_t group) {
  switch (codes) {
    case Codes::kBf16:
      return matrix_kernel<Bf16Reader>();
    case Codes::kE4M3:
    case Codes::kE5M2:
      return group == 0 ? matrix_kernel<Fp8InBf16Reader>() : matrix_kernel<GroupedFp8InBf16Reader>();
    case Codes::kInt4:
    case Codes::kE2M1:
      if (group >= 32) {
        return matrix_kernel<NibbleInBf16Reader<4, false>, NibbleInBf16Reader<4, true>, Mxfp4InBf16Reader>();
      }
      return codes == Codes::kE2M1 ? matrix_kernel<NibbleInBf16Reader<2, false>>() : nullptr;
    default:
      return nullptr;
  }
}

}  // namespace
}  // namespace avx512_bf16

const KernelTable& avx512_bf16_kernels() {
  static const KernelTable kKernels =
      avx512_bf16::with_bf16(avx512_vnni_kernels(), "avx512+bf16", avx512_bf16::bf16_product);
  return kKernels;
}

}  // namespace telquel::cpu
