// The AVX-512 VNNI build, with bf16 dot products added.

#define TELQUEL_BUILD avx512_bf16
#define TELQUEL_SIMD_AVX512
#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/dense.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/peaks.h"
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

Kernels extend(Kernels kernels) {
  kernels.name = "avx512+bf16";
  kernels.bf16_product = bf16_product;
  kernels.bf16_cache = attention_kernel<Bf16Cache>();
  kernels.bf16_peak = multiply_add_peak<Bf16Math>;
  return kernels;
}

}  // namespace
}  // namespace avx512_bf16

const Kernels& avx512_bf16_kernels() {
  static const Kernels kKernels = avx512_bf16::extend(avx512_vnni_kernels());
  return kKernels;
}

}  // namespace telquel::cpu
