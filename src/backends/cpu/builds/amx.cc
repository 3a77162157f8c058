// The AVX-512 bf16 build, with its bf16 and int8 matrix products on AMX tiles.

#define TELQUEL_BUILD amx
#define TELQUEL_SIMD_AVX512
#include "backends/cpu/simd/amx.h"

// The kernels need the instructions above.
#include "backends/cpu/kernels/amx/table.h"

namespace telquel::cpu {

const KernelTable& amx_kernels() {
  static const KernelTable kKernels = amx::with_tiles<avx512_bf16_kernels>("amx");
  return kKernels;
}

}  // namespace telquel::cpu
