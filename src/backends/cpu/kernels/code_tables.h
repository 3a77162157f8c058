#pragma once

#include "backends/cpu/kernels.h"
#include "base/numbers.h"

// The tables that AVX-512's permutations index to convert FP8 and 4-bit codes to bf16.

namespace telquel::cpu::TELQUEL_BUILD {

// The low and the high byte of the bf16 for each FP8 magnitude.
struct alignas(64) Fp8Table {
  uint8_t low[128];
  uint8_t high[128];
};

consteval Fp8Table make_fp8_table(float (*decode)(uint8_t)) {
  Fp8Table table{};
  for (uint8_t code = 0; code < 128; ++code) {
    const uint16_t bits = float_to_bf16(decode(code)) & 0x7FFF;
    table.low[code] = bits & 0xFF;
    table.high[code] = bits >> 8;
  }
  return table;
}

inline const Fp8Table& fp8_table(Codes codes) {
  static constexpr Fp8Table kE4M3 = make_fp8_table(e4m3_to_float);
  static constexpr Fp8Table kE5M2 = make_fp8_table(e5m2_to_float);
  return codes == Codes::kE4M3 ? kE4M3 : kE5M2;
}

// A table of bf16 values for vpermw, which indexes it by the low five bits of each 16-bit element.
struct alignas(64) NibbleTable {
  uint16_t values[32];
};

template <class Decode>
consteval NibbleTable make_nibble_table(Decode decode) {
  NibbleTable table{};
  for (int index = 0; index < 32; ++index)
    table.values[index] = float_to_bf16(static_cast<float>(decode(index)));
  return table;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
