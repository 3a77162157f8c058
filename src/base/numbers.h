#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

namespace telquel {

static_assert(std::endian::native == std::endian::little, "checkpoints are read in place");

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// Reads a T from any address. Data in a mapped file need not be aligned.
template <class T>
T load_unaligned(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

constexpr float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest, ties to even. A NaN remains a NaN.
constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return static_cast<uint16_t>((bits >> 16) | 0x40);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

constexpr float f16_to_float(uint16_t bits) {
  const uint32_t rest = bits & 0x7FFFU;
  float magnitude = static_cast<float>(rest) * 0x1p-24F;
  if (rest >= 0x7C00) {
    magnitude = std::bit_cast<float>((rest << 13) | 0x7F800000);
  } else if (rest >= 0x400) {
    magnitude = std::bit_cast<float>((rest << 13) + ((127 - 15) << 23));
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

constexpr float e5m2_to_float(uint8_t bits) { return f16_to_float(static_cast<uint16_t>(bits << 8)); }

// Copies the sign, exponent and mantissa into an f16. The exponent bias of f16 is 8 more than E4M3's, hence
// the factor 2^8.
constexpr float e4m3_to_float(uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  return 256 * f16_to_float(static_cast<uint16_t>((bits & 0x80) << 8 | (bits & 0x7F) << 7));
}

constexpr float e8m0_to_float(uint8_t bits) {
  if (bits == 0xFF) return std::numeric_limits<float>::quiet_NaN();
  return bits == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{bits} << 23);
}

constexpr float e2m1_to_float(uint32_t code) {
  constexpr std::array<float, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return (code & 8) != 0 ? -kMagnitudes[code & 7] : kMagnitudes[code & 7];
}

inline constexpr float kLargestE4M3 = 448;

// Clamps to the range of E4M3, and rounds to its nearest value, ties to even. A NaN remains a NaN.
constexpr float round_to_e4m3(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) & 0x80000000;
  float magnitude = std::bit_cast<float>(std::bit_cast<uint32_t>(value) ^ sign);
  if (magnitude > kLargestE4M3) magnitude = kLargestE4M3;
  // `rounder` is 2^23 times the spacing of E4M3 values at this magnitude. Adding it and subtracting it again
  // makes the processor round to a multiple of that spacing.
  const float binade = std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) & 0x7F800000);
  const float rounder = (binade > 0x1p-6F ? binade : 0x1p-6F) * 0x1p20F;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude + rounder - rounder) | sign);
}

}  // namespace telquel
