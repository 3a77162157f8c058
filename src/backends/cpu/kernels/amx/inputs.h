#pragma once

#include "backends/cpu/kernels/vector.h"
#include "backends/cpu/simd/amx_types.h"

// The two kinds of tile arithmetic, and the packing of their inputs. A token's packed input is one contiguous
// row, so a tile of tokens may start at any token.

namespace telquel::cpu::TELQUEL_BUILD {

// A *run* is the columns that are summed before a scale is applied: a group, or this many columns of a longer
// one. Inputs are padded with zeros to a multiple of it.
inline constexpr int kLongestRunShift = 7;
inline constexpr int64_t kLongestRun = 1 << kLongestRunShift;

TELQUEL_INLINE Floats floats_of(Words words) { return reinterpret_cast<Floats>(words); }

template <class Line>
TELQUEL_INLINE Words words_of(Line line) {
  return reinterpret_cast<Words>(line);
}

template <class Line>
TELQUEL_INLINE Halves halves_of(Line line) {
  return reinterpret_cast<Halves>(line);
}

template <class Line>
TELQUEL_INLINE Bytes bytes_of(Line line) {
  return reinterpret_cast<Bytes>(line);
}

// The order of the columns when a reader spreads each 32-bit word of codes over kSpread lines, and each line
// receives kEach of its codes. For example, <4, 2> puts columns 0 and 4 in the first line, 1 and 5 in the
// next, and so on. `of_slot` lists the column of each element of one line of the inputs.
template <class Element, int kSpread>
struct SpreadOrder {
  static constexpr int kEach = 4 / sizeof(Element);
  consteval SpreadOrder() {
    for (int slot = 0; slot < kTileLines * kEach; ++slot) {
      const int place = slot % (kSpread * kEach);
      of_slot[slot] = slot - place + place % kEach * kSpread + place / kEach;
    }
  }
  Element of_slot[kTileLines * kEach]{};
};

struct Bf16Tiles {
  static constexpr const char* kName = "AMX bf16";
  static constexpr int kInputBytes = 2;
  static constexpr bool kScalesInputs = false;

  template <int kC, int kA, int kB>
  TELQUEL_INLINE static void multiply() {
    multiply_bf16_tiles<kC, kA, kB>();
  }

  template <int kSpread>
  static void convert(const float* run, std::byte* out, std::byte* /*scale*/) {
    static constexpr SpreadOrder<uint16_t, kSpread> kOrder;
    for (int64_t i = 0; i < kLongestRun; i += 2 * kTileLines) {
      const Halves line = round_line_to_bf16(load<Floats>(run + i), load<Floats>(run + i + kTileLines));
      store(out + i * kInputBytes, kSpread == 1 ? line : permute_halves(line, load<Halves>(kOrder.of_slot)));
    }
  }
};

// The inputs have a scale for each run of kLongestRun columns. With shorter runs, applying the scales would
// take longer than the bf16 product does.
struct Int8Tiles {
  static constexpr const char* kName = "AMX int8";
  static constexpr int kInputBytes = 1;
  static constexpr bool kScalesInputs = true;

  template <int kC, int kA, int kB>
  TELQUEL_INLINE static void multiply() {
    multiply_int8_tiles<kC, kA, kB>();
  }

  template <int kSpread>
  static void convert(const float* run, std::byte* out, std::byte* scale) {
    static constexpr SpreadOrder<uint8_t, kSpread> kOrder;
    const Bytes lowest_bytes = load<Bytes>(kOrder.of_slot) * 4;
    const float largest = largest_magnitude(run);
    const Floats inverse = 127 / largest - Floats{};
    // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the lowest bits.
    const auto rounded = [&](int64_t i) {
      return bytes_of(fused_multiply_add(load<Floats>(run + i), inverse, Floats{} + 0x1.8p23F));
    };
    for (int64_t i = 0; i < kLongestRun; i += 2 * kTileLines) {
      const Bytes codes = permute_bytes(rounded(i), rounded(i + kTileLines), lowest_bytes);
      __builtin_memcpy(out + i, &codes, 2 * kTileLines);
    }
    store(scale, largest / 127);
  }

  // Magnitudes are compared as integers, so that a NaN wins and reaches the output through the scale.
  static float largest_magnitude(const float* run) {
    auto largest = __builtin_bit_cast(uint32_t, 0x1p-100F);
    for (int64_t i = 0; i < kLongestRun; ++i) {
      const uint32_t magnitude = load<uint32_t>(run + i) & 0x7FFFFFFF;
      largest = magnitude > largest ? magnitude : largest;
    }
    return __builtin_bit_cast(float, largest);
  }
};

// A packed token is its converted inputs, and then any scales of its runs.
template <class Math>
struct PackedToken {
  static int64_t scales_offset(int64_t cols) {
    return parts(cols, kLongestRun) * kLongestRun * Math::kInputBytes;
  }

  // An odd number of cache lines, so that the tokens of a tile fall in different sets of the caches.
  static int64_t bytes(int64_t cols) {
    const int64_t scales = Math::kScalesInputs ? 4 * parts(cols, kLongestRun) : 0;
    return (parts(scales_offset(cols) + scales, kCacheLine) | 1) * kCacheLine;
  }

  template <int kSpread>
  static void pack(const PackJob& job) {
    std::byte* out = job.packed + job.token * bytes(job.cols);
    std::byte* scales = out + scales_offset(job.cols);
    for (int64_t start = 0; start < job.cols; start += kLongestRun) {
      const float* run = job.x + start;
      float padded[kLongestRun];
      if (job.order != nullptr || start + kLongestRun > job.cols) {
        for (int64_t col = start; col < start + kLongestRun; ++col)
          padded[col - start] = col < job.cols ? job.x[job.order != nullptr ? job.order[col] : col] : 0;
        run = padded;
      }
      Math::template convert<kSpread>(run, out + start * Math::kInputBytes, scales);
      if constexpr (Math::kScalesInputs) scales += sizeof(float);
    }
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD
