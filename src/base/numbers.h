#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace telquel {

static_assert(std::endian::native == std::endian::little, "checkpoints are read in place");

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// Files promise no alignment.
template <class T>
T load_unaligned(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

constexpr float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest, ties to even. A NaN stays one.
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

}  // namespace telquel
