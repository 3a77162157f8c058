#pragma once

#include "backends/cpu/kernels/vector.h"

// Readers for unquantised weights. kernels/matmul.h says what a reader is.

namespace telquel::cpu::TELQUEL_BUILD {

struct InOrder {
  static constexpr int column(int slot) { return slot; }
};

struct F32Reader {
  using Math = F32Math;
  using Order = InOrder;
  static constexpr int kSteps = 64 / sizeof(Vec);
  static constexpr int kCodeBits = 32;
  TELQUEL_INLINE static Vec operand(const std::byte* block, int step) {
    return load(block + step * sizeof(Vec));
  }
};

struct F16Reader {
  using Math = F32Math;
  using Order = InOrder;
  static constexpr int kSteps = 32 / kLanes;
  static constexpr int kCodeBits = 16;
  TELQUEL_INLINE static Vec operand(const std::byte* block, int step) {
    return load_f16(block + step * 2 * kLanes);
  }
};

// A shift and a mask widen a vector's even and odd columns, so the input is put in that order.
struct Bf16InF32Reader {
  using Math = F32Math;
  struct Order {
    static constexpr int column(int slot) {
      const int step = slot / kLanes;
      return step / 2 * 2 * kLanes + slot % kLanes * 2 + step % 2;
    }
  };
  static constexpr int kSteps = 32 / kLanes;
  static constexpr int kCodeBits = 16;
  TELQUEL_INLINE static Vec operand(const std::byte* block, int step) {
    return widen_bf16(load<Bits>(block + step / 2 * sizeof(Bits)), step % 2);
  }
};

#ifdef TELQUEL_HAS_BF16
struct Bf16Reader {
  using Math = Bf16Math;
  using Order = InOrder;
  static constexpr int kSteps = 1;
  static constexpr int kCodeBits = 16;
  TELQUEL_INLINE static Bits operand(const std::byte* block, int /*step*/) { return load<Bits>(block); }
};
#else
using Bf16Reader = Bf16InF32Reader;
#endif

}  // namespace telquel::cpu::TELQUEL_BUILD
