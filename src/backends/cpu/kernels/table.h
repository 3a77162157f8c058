#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/blocks/table.h"
#include "backends/cpu/kernels/delta_rule.h"
#include "backends/cpu/kernels/dense.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/peaks.h"
#include "backends/cpu/kernels/quantised_f32.h"
#include "backends/cpu/kernels/quantised_int16.h"
#include "backends/cpu/kernels/recurrent_conv.h"
#include "backends/cpu/kernels/rows.h"

namespace telquel::cpu::TELQUEL_BUILD {

template <Codes kCodes>
const MatrixKernel* fp8_kernel(int64_t group) {
  if (group == 0) return matrix_kernel<Fp8Reader<kCodes>>();
  return group >= 32 ? matrix_kernel<GroupedByteReader<kCodes>>() : nullptr;
}

inline const MatrixKernel* f32_product(Codes codes, int64_t group) {
  switch (codes) {
    case Codes::kF32:
      return matrix_kernel<F32Reader>();
    case Codes::kF16:
      return matrix_kernel<F16Reader>();
    case Codes::kBf16:
      return matrix_kernel<Bf16InF32Reader>();
    case Codes::kE4M3:
      return fp8_kernel<Codes::kE4M3>(group);
    case Codes::kE5M2:
      return fp8_kernel<Codes::kE5M2>(group);
    case Codes::kInt8:
      return group >= 32 ? matrix_kernel<GroupedByteReader<Codes::kInt8>>() : nullptr;
    case Codes::kInt4:
      return matrix_kernel<NibbleReader<Codes::kInt4>>();
    case Codes::kE2M1:
      return matrix_kernel<NibbleReader<Codes::kE2M1>>();
  }
  return nullptr;
}

constexpr KernelTable make_kernels(const char* name) {
  return {
      .name = name,
      .f32_product = f32_product,
#ifdef TELQUEL_HAS_WORDS
      .int16_product = int16_product,
#endif
      .int8_product = int8_product,
#if defined(TELQUEL_HAS_WORDS) || defined(TELQUEL_SIMD_NEON)
      .block_product = blocks::product,
#endif
      .dequantise_blocks = blocks::dequantise,
      .f32_cache = attention_kernel<F32Cache>(),
      .bf16_cache = attention_kernel<Bf16Cache>(),
      .int8_cache = {SpanAttention<Int8Cache>::load_query, SpanAttention<Int8Cache>::attend},
      .merge = merge,
      .recurrent_conv = recurrent_conv,
      .delta_rule = delta_rule,
      .norm = norm,
      .finish = finish,
      .scale = scale,
      .clamp = clamp,
      .sum_rows = sum_rows,
      .convolve = convolve,
      .pool = pool,
      .round_to_fp8 = round_to_fp8,
      .rotate = rotate,
      .read_memory = read_memory,
      .f32_peak = multiply_add_peak<F32Math>,
  };
}

}  // namespace telquel::cpu::TELQUEL_BUILD
