#pragma once

#include "backends/cpu/kernels/blocks/table.h"
#include "backends/cpu/kernels/quantised_int16.h"

namespace telquel::cpu::TELQUEL_BUILD {

// Returns a copy of `kernels` that uses this build's integer dot-product instructions.
inline KernelTable with_integer_products(KernelTable kernels, const char* name) {
  kernels.name = name;
  kernels.int8_product = int8_product;
  kernels.int16_product = int16_product;
  kernels.block_product = blocks::product;
  return kernels;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
