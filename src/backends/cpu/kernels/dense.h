#pragma once

#include "backends/cpu/kernels/reader.h"

// Readers for unquantised weights.

namespace telquel::cpu::TELQUEL_BUILD {

struct F32Reader : PlainReader<F32Math, 16 / kLanes, 32> {
  TELQUEL_INLINE static Vec operand(Block block, int step) { return load(block + step * sizeof(Vec)); }
};

struct F16Reader : PlainReader<F32Math, 32 / kLanes, 16> {
  TELQUEL_INLINE static Vec operand(Block block, int step) { return load_f16(block + step * 2 * kLanes); }
};

// A shift widens the bf16 values in even columns to f32, and a mask widens those in odd columns. The input is
// packed in that same order: even columns, then odd.
struct Bf16InF32Reader : PlainReader<F32Math, 32 / kLanes, 16> {
  struct Order {
    static constexpr int column(int step, int slot) { return step / 2 * 2 * kLanes + slot * 2 + step % 2; }
  };
  TELQUEL_INLINE static Vec operand(Block block, int step) {
    return widen_bf16(load<Bits>(block + step / 2 * sizeof(Bits)), step % 2);
  }
};

#ifdef TELQUEL_HAS_BF16
struct Bf16Reader : PlainReader<Bf16Math, 16 / kLanes, 16> {
  TELQUEL_INLINE static Bits operand(Block block, int step) {
    return load<Bits>(block + step * sizeof(Bits));
  }
};
#endif

}  // namespace telquel::cpu::TELQUEL_BUILD
