#pragma once

#include <cstdint>

// The types that AMX (amx.h) shares with its emulation in the tests.

namespace telquel::cpu::TELQUEL_BUILD {

// A tile register holds up to 16 rows of up to 64 bytes. One such row is called a line here, because "row"
// means a row of the weights. Each of these vectors is one line.
inline constexpr int kTileLines = 16;
inline constexpr int64_t kLineBytes = 64;
using Floats = float __attribute__((vector_size(kLineBytes)));
using Ints = int32_t __attribute__((vector_size(kLineBytes)));
using Words = uint32_t __attribute__((vector_size(kLineBytes)));
using Halves = uint16_t __attribute__((vector_size(kLineBytes)));
using Bytes = uint8_t __attribute__((vector_size(kLineBytes)));

// The operand of LDTILECFG, which gives each of the eight tile registers its shape.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t line_bytes[16] = {};
  uint8_t lines[16] = {};
};

}  // namespace telquel::cpu::TELQUEL_BUILD
