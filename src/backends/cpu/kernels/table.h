#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/dense.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/peaks.h"
#include "backends/cpu/kernels/rows.h"

namespace telquel::cpu::TELQUEL_BUILD {

constexpr Kernels make_kernels(const char* name) {
  return {
      .name = name,
      .f32 = matrix_kernel<F32Reader>(),
      .f16 = matrix_kernel<F16Reader>(),
      .bf16 = matrix_kernel<Bf16Reader>(),
      .bf16_in_f32 = matrix_kernel<Bf16InF32Reader>(),
      .f32_cache = attention_kernel<F32Cache>(),
      .bf16_cache = attention_kernel<Bf16Cache>(),
      .merge = merge,
      .norm = norm,
      .finish = finish,
      .scale = scale,
      .rotate = rotate,
      .read_memory = read_memory,
      .f32_peak = multiply_add_peak<F32Math>,
#ifdef TELQUEL_HAS_BF16
      .bf16_peak = multiply_add_peak<Bf16Math>,
#endif
  };
}

}  // namespace telquel::cpu::TELQUEL_BUILD
