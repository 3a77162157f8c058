#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/peaks.h"

namespace telquel::cpu::TELQUEL_BUILD {

// Returns a copy of `kernels`, with this build's bf16 dot-product kernels added.
inline KernelTable with_bf16(KernelTable kernels, const char* name,
                             decltype(KernelTable::bf16_product) product) {
  kernels.name = name;
  kernels.bf16_product = product;
  kernels.bf16_cache = attention_kernel<Bf16Cache>();
  kernels.bf16_peak = multiply_add_peak<Bf16Math>;
  return kernels;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
