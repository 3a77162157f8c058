#pragma once

#include "backends/cpu/kernels/blocks/grid_types.h"
#include "backends/cpu/kernels/blocks/matmul.h"
#include "tensor/tensor.h"

// The KernelTable's functions for GGUF's block types.

namespace telquel::cpu::TELQUEL_BUILD::blocks {

// Returns action<Type, kTuned>(). A tuned type gets more copies of stream(): for int8 inputs, and for one
// token.
template <class Action>
TELQUEL_INLINE auto with_type(DType dtype, const Action& action) {
  // clang-format off
  switch (dtype) {
    case DType::kQ4_0: return action.template operator()<Linear<4, false>, true>();
    case DType::kQ4_1: return action.template operator()<Linear<4, true>, true>();
    case DType::kQ5_0: return action.template operator()<Linear<5, false>, true>();
    case DType::kQ5_1: return action.template operator()<Linear<5, true>, true>();
    case DType::kQ8_0: return action.template operator()<Q8, true>();
    case DType::kQ2_K: return action.template operator()<Q2K, true>();
    case DType::kQ3_K: return action.template operator()<Q3K, true>();
    case DType::kQ4_K: return action.template operator()<WithMinimumK<4>, true>();
    case DType::kQ5_K: return action.template operator()<WithMinimumK<5>, true>();
    case DType::kQ6_K: return action.template operator()<Q6K, true>();
    case DType::kIQ4_NL: return action.template operator()<Iq4Nl, true>();
    case DType::kIQ4_XS: return action.template operator()<Iq4Xs, true>();
    case DType::kMXFP4: return action.template operator()<Mxfp4, true>();
    case DType::kNVFP4: return action.template operator()<Nvfp4, true>();
    case DType::kIQ1_S: return action.template operator()<Iq1S, false>();
    case DType::kIQ1_M: return action.template operator()<Iq1M, false>();
    case DType::kIQ2_XXS: return action.template operator()<Iq2Xxs, false>();
    case DType::kIQ2_XS: return action.template operator()<Iq2Xs, false>();
    case DType::kIQ2_S: return action.template operator()<Iq2S, false>();
    case DType::kIQ3_XXS: return action.template operator()<Iq3Xxs, false>();
    case DType::kIQ3_S: return action.template operator()<Iq3S, false>();
    default: __builtin_trap();
  }
  // clang-format on
}

// Few is the Arithmetic of stream(), and Many that of panels. Types that share this function share their
// packed input.
template <class Few, class Many, int kCentre>
void pack(const PackJob& job) {
  job.tokens <= Few::kMostStreamedTokens ? Few::pack(job, kCentre, true) : Many::pack(job, kCentre, false);
}

template <class Type, bool kTuned, class FewMath, class ManyMath>
const MatrixKernel* kernel() {
  using Few = Arithmetic<FewMath, Type::kForm.parts, Type::kForm.has_minimum>;
  using Many = Arithmetic<ManyMath, Type::kForm.parts, Type::kForm.has_minimum>;
  static constexpr auto kMultiply = [](const Product& product) {
    Streamer few = stream<Type, Few, Few::kMostStreamedTokens>;
    // With int16 inputs, decoding is close to being limited by arithmetic, so one token gets its own copy of
    // the code, without the loop over tokens.
    if constexpr (kTuned && !Few::kIsInt8) few = product.tokens == 1 ? stream<Type, Few, 1> : few;
    multiply<Many>(product, kUnpacker<Type, Many::kInWords>, few);
  };
  static constexpr MatrixKernel kKernel{.arithmetic = FewMath::kName,
                                        .packed_bytes = Many::token_bytes,
                                        .pack = pack<Few, Many, Type::kForm.centre>,
                                        .multiply = kMultiply,
                                        .column_multiple = kChunkColumns};
  return &kKernel;
}

#ifdef TELQUEL_HAS_WORDS
using PanelMath = WordMath;
#else
using PanelMath = DigitMath<0>;
#endif

// With only 16-bit accumulators, the int8 dot product would overflow on wide codes. Those types then take
// int16 inputs whatever was asked for, as do the types that are not tuned. This is a template so that a build
// can leave it out.
template <bool kWide = kWideByteSums>
const MatrixKernel* product(DType dtype, bool int8) {
  return with_type(dtype, [&]<class Type, bool kTuned>() {
    if constexpr (!kTuned || (Type::kForm.is_wide && !kWide)) {
      return kernel<Type, kTuned, PanelMath, PanelMath>();
    } else {
      return int8 ? kernel<Type, true, Int8Math<0>, Int8Math<0>>()
                  : kernel<Type, true, DigitMath<0>, PanelMath>();
    }
  });
}

// Converts a part of a span from a panel of words to f32, and returns the panel's next part. `out` is the
// part of the first run.
inline const Bits* dequantise_part(const Bits* panel, const Form& form, float* out) {
  const int64_t steps = 2 * kRunSteps / form.parts;
  const auto entry = [&](int64_t i) { return panel[i * kHalfTileRows]; };
  const Vec scale = as_floats(entry(steps)), bias = form.has_minimum ? as_floats(entry(steps + 1)) : Vec{};
  for (int64_t step = 0; step < steps; step += 2, out += 4) {
    const auto column = [&](Bits words) TELQUEL_LAMBDA {
      return as_bits(
          fma(to_floats(reinterpret_cast<Bits>(reinterpret_cast<Signed>(words) >> 16)), scale, bias));
    };
    Bits runs[4];
    transpose({column(entry(step) << 16), column(entry(step + 1) << 16), column(entry(step)),
               column(entry(step + 1))},
              runs);
    TELQUEL_UNROLL for (int lane = 0; lane < kLanes; ++lane) store(
        out + lane * kRunColumns, load<Four>(reinterpret_cast<const Four*>(&runs[lane % 4]) + lane / 4));
  }
  return panel + (steps + (form.has_minimum ? 2 : 1)) * kHalfTileRows;
}

template <class = void>
void dequantise(DType dtype, const std::byte* row, int64_t cols, float* out) {
  const Unpacker& type = *with_type(dtype, []<class Type, bool>() { return &kUnpacker<Type, true>; });
  for (int64_t col = 0; col < cols; col += kChunkColumns, row += type.form.chunk_bytes()) {
    Bits panel[kChunkSpans * (2 * kRunSteps + 4) * kHalfTileRows];
    type.to_panel(row, 1, kBytesInFlight, panel);
    const Bits* part = panel;
    for (int span = 0; span < kChunkColumns; span += kSpanColumns) {
      for (int first = 0; first < kRunColumns; first += kRunColumns / type.form.parts)
        part = dequantise_part(part, type.form, out + col + span + first);
    }
  }
}

}  // namespace telquel::cpu::TELQUEL_BUILD::blocks
