#pragma once

#include "backends/cpu/kernels/reader.h"

// Readers that dequantise weights to f32, with a group's scale applied to each weight.

namespace telquel::cpu::TELQUEL_BUILD {

template <Codes kCodes>
struct Fp8Reader : PlainReader<F32Math, 64 / kLanes, 8> {
  static constexpr float kUnit = kCodes == Codes::kE4M3 ? kE4M3Unit : 1;
  TELQUEL_INLINE static Vec operand(const std::byte* codes, int step) {
    const std::byte* pair = codes + step / 2 * 2 * kLanes;
    return kCodes == Codes::kE4M3 ? widen_e4m3(pair, step % 2) : widen_e5m2(pair, step % 2);
  }
};

// Reads FP8 or int8 weights with a scale for each group of 32 or more columns.
template <Codes kCodes>
struct GroupedByteReader : Fp8Reader<kCodes> {
  static constexpr bool kHasGroups = true;
  static constexpr int kPartSteps = 32 / kLanes;
  struct Block {
    const std::byte* codes;
    Vec scale[2];
    Vec offset[2];
  };

  void prepare(const Weights& weights) {
    second_group = 32 >> weights.group_shift;
    zero = weights.zero;
    sign_flip = weights.twos_complement ? 0x80 : 0;
  }

  TELQUEL_INLINE Block open(const std::byte* codes, const float* scales, const uint8_t* zeros) const {
    Block block{codes, {splat(scales[0]), splat(scales[second_group])}, {}};
    if constexpr (kCodes == Codes::kInt8) {
      block.offset[0] = block.scale[0] * -static_cast<float>(zeros != nullptr ? zeros[0] : zero);
      block.offset[1] = block.scale[1] * -static_cast<float>(zeros != nullptr ? zeros[second_group] : zero);
    }
    return block;
  }

  TELQUEL_INLINE Vec operand(const Block& block, int step) const {
    const int part = step / kPartSteps;
    if constexpr (kCodes == Codes::kInt8) {
      return fma(to_floats(load_u8(block.codes + step * kLanes) ^ sign_flip), block.scale[part],
                 block.offset[part]);
    }
    return Fp8Reader<kCodes>::operand(block.codes, step) * block.scale[part];
  }

  int second_group = 0;
  int zero = 0;
  uint32_t sign_flip = 0;
};

// Each lane holds a word of eight weights, and each step takes one nibble of every word.
struct NibbleOrder {
  static constexpr int column(int step, int slot) { return 8 * slot + step; }
};

template <Codes kCodes>
struct NibbleReader : PlainReader<F32Math, 8, 4> {
  static constexpr bool kHasGroups = true;
  using Order = NibbleOrder;
  struct Block {
    Bits words;
    Vec scale;
    Vec offset;
  };

  void prepare(const Weights& weights) {
    groups = lane_groups<Order, 1>(weights.group_shift);
    zero = splat(static_cast<float>(weights.zero));
  }

  TELQUEL_INLINE Block open(const std::byte* codes, const float* scales, const uint8_t* zeros) const {
    Block block{load<Bits>(codes), lookup(load(scales), groups), {}};
    if constexpr (kCodes == Codes::kInt4) {
      block.offset = -block.scale * (zeros != nullptr ? lookup(to_floats(load_u8(zeros)), groups) : zero);
    }
    return block;
  }

  TELQUEL_INLINE static Vec operand(const Block& block, int step) {
    const Bits nibbles = block.words >> (4 * step);
    if constexpr (kCodes == Codes::kInt4) return fma(widen_u4(nibbles), block.scale, block.offset);
    return widen_e2m1(nibbles) * block.scale;
  }

  Bits groups{};
  Vec zero{};
};

}  // namespace telquel::cpu::TELQUEL_BUILD
