#pragma once

#include "backends/cpu/kernels/quantised_int8.h"

// The form that all of GGUF's block types are unpacked to, and the tools for unpacking them.
//
// ggml spreads one block across a vector. Here each 32-bit lane has its own 32 adjacent columns, such as one
// block of Q4_0 or one sub-block of Q4_K, so the scales apply lane by lane. The terms are:
//
//   run     those 32 columns
//   part    the columns of a run that share a scale: all of it, or half of it
//   span    one run for each lane of a vector
//   quad    four lanes, or 128 bits, which is what the cheap shuffles work within
//   chunk   the columns that a kernel takes at a time: 256, or 512 on AVX-512
//
// A block type is a struct with these members, and is the only code that knows the type's layout, which
// tensor/blocks.cc describes:
//
//   kForm               see Form
//   open(chunk, first)  unpacks the span whose lane 0 has the chunk's run number `first`

namespace telquel::cpu::TELQUEL_BUILD::blocks {

inline constexpr int kRunColumns = 32;
inline constexpr int kRunSteps = kRunColumns / 4;
inline constexpr int kSpanColumns = kRunColumns * kLanes;
inline constexpr int kChunkColumns = max(256, kSpanColumns);
inline constexpr int kChunkSpans = kChunkColumns / kSpanColumns;
static_assert(kLongestChunk % kChunkColumns == 0);

// Each weight is scale * (code - centre), or scale * code - minimum in a type that has minimums.
struct Span {
  Bits codes[kRunSteps];  // a byte for each weight; step s has columns 4s to 4s + 3 of each run
  Vec scale[2];           // for each part of a run
  Vec minimum[2];
};

struct Form {
  int bytes_in_256;  // the stored size of 256 weights
  // The integer products sum (code - centre) * input. If |code - centre| is at most 16 * parts, a part's sum
  // fits the 16-bit accumulators of builds without kWideByteSums. With minimums, bias() adds the centre back.
  int centre = 0;
  int parts = 1;
  bool has_minimum = false;
  bool is_wide = false;  // the weights span all of int8, as in Q8_0, so they exceed that bound

  constexpr int64_t chunk_bytes() const { return bytes_in_256 * kChunkColumns / 256; }
};

// VNNI multiplies unsigned by signed bytes, so there the wide codes are int8 plus 128. Elsewhere they are
// int8.
inline constexpr int kWideZero = kWideByteSums ? kByteOffset : 0;

constexpr Form wide_form(int bytes_in_256, int parts = 1) {
  return {.bytes_in_256 = bytes_in_256, .centre = kWideZero, .parts = parts, .is_wide = true};
}

using Bytes = uint8_t __attribute__((vector_size(sizeof(Vec))));
using Signed = int32_t __attribute__((vector_size(sizeof(Vec))));
using Halves = uint16_t __attribute__((vector_size(sizeof(Vec) / 2)));  // 16 bits for each lane

inline constexpr uint32_t kEachByte = 0x01010101;

TELQUEL_INLINE Bytes bytes(Bits bits) { return reinterpret_cast<Bytes>(bits); }
TELQUEL_INLINE Bits from_signed_bytes(Bits codes) { return codes ^ kWideZero * kEachByte; }
TELQUEL_INLINE Bits nibbles(Bits pairs, int which) { return pairs >> 4 * which & 15 * kEachByte; }
TELQUEL_INLINE Vec widen_halves(Halves halves) {
  return load_f16(reinterpret_cast<const std::byte*>(&halves));
}

// Returns the vector whose 64-bit pieces are piece(0), piece(1) and so on.
template <class Vector, class Piece>
TELQUEL_INLINE Vector join(const Piece& piece) {
  using Pieces [[gnu::vector_size(sizeof(Vector))]] = uint64_t;
  if constexpr (sizeof(Vector) == 8) {
    return reinterpret_cast<Vector>(Pieces{piece(0)});
  } else if constexpr (sizeof(Vector) == 16) {
    return reinterpret_cast<Vector>(Pieces{piece(0), piece(1)});
  } else if constexpr (sizeof(Vector) == 32) {
    return reinterpret_cast<Vector>(Pieces{piece(0), piece(1), piece(2), piece(3)});
  } else {
    return reinterpret_cast<Vector>(
        Pieces{piece(0), piece(1), piece(2), piece(3), piece(4), piece(5), piece(6), piece(7)});
  }
}

// Returns a[kFirst], a[kFirst], b[kFirst], b[kFirst] in each quad.
template <int kFirst>
TELQUEL_INLINE Vec spread(Vec a, Vec b) {
  return shuffle_quads<kFirst * 0x55>(a, b);
}

// As spread(), for an index that is a constant only once its loop is unrolled.
TELQUEL_INLINE Bits spread(Bits a, Bits b, int index) {
  const Vec x = as_floats(a), y = as_floats(b);
  return as_bits(index == 0   ? spread<0>(x, y)
                 : index == 1 ? spread<1>(x, y)
                 : index == 2 ? spread<2>(x, y)
                              : spread<3>(x, y));
}

// Transposes the 4 by 4 words of each quad.
TELQUEL_INLINE void transpose(const Bits (&rows)[4], Bits* columns) {
  TELQUEL_UNROLL for (int i = 0; i < 4; ++i) {
    columns[i] = alternate_lanes(alternate_lanes(rows[0], rows[1], i % 2),
                                 alternate_lanes(rows[2], rows[3], i % 2), i / 2);
  }
}

// `bits` has one bit for each column of a run. Byte i of the result & kStepBits is not zero if the bit of
// column 4 * step + i is set.
TELQUEL_INLINE Bits bits_of_step(Bits bits, int step) {
  return lookup_bytes(step % 2 == 0 ? bits << 4 : bits, (lane_numbers() % 4 * 4 + step / 2) * kEachByte);
}
inline constexpr uint32_t kStepBits = 0x80402010;

#define TELQUEL_LAMBDA __attribute__((always_inline))

// Loads the fields of a span whose blocks have kBlockRuns runs and kBlockBytes bytes. `at` is an offset
// within a block, as a number or as a function of the run's number within its block.
template <int kBlockRuns, int kBlockBytes>
struct Fields {
  const std::byte* chunk;
  int first;

  template <class Offset>
  TELQUEL_INLINE const std::byte* address(int lane, const Offset& at) const {
    const std::byte* block = chunk + (first + lane) / kBlockRuns * kBlockBytes;
    if constexpr (requires { at(0); }) {
      return block + at((first + lane) % kBlockRuns);
    } else {
      return block + at;
    }
  }

  // Each lane's run number within its block.
  TELQUEL_INLINE Bits runs() const { return (lane_numbers() + first) % kBlockRuns; }

  // Gives quad q the 16 bytes at `at` for the run of lane 4q + `lane`.
  template <class Offset>
  TELQUEL_INLINE Bits quads(const Offset& at, int lane = 0) const {
    return load_quads([&](int quad) TELQUEL_LAMBDA { return address(4 * quad + lane, at); });
  }

  // Gives each lane 16 bytes, as one word in each of four vectors.
  template <class Offset>
  TELQUEL_INLINE void words(const Offset& at, Bits* out) const {
    transpose({quads(at, 0), quads(at, 1), quads(at, 2), quads(at, 3)}, out);
  }

  // These give each lane 32 or 16 bits.
  template <class Offset>
  TELQUEL_INLINE Bits word(const Offset& at) const {
    return gather<Bits, uint32_t>(at);
  }
  template <class Offset>
  TELQUEL_INLINE Halves halves(const Offset& at) const {
    return gather<Halves, uint16_t>(at);
  }

  // Gives each quad 8 bytes of its block, as four f16, from which spread() picks the block's scales. Callers
  // choose `at` so that the load stays within the block.
  TELQUEL_INLINE Vec four_f16(int at) const {
    return widen_halves(
        join<Halves>([&](int quad) TELQUEL_LAMBDA { return load<uint64_t>(address(4 * quad, at)); }));
  }

  // The block's scale, which is number kWhich of the four f16 at `at`.
  template <int kWhich = 0>
  TELQUEL_INLINE Vec block_scale(int at = 0) const {
    const Vec four = four_f16(at);
    return spread<kWhich>(four, four);
  }

 private:
  // The lanes are joined 64 bits at a time in scalar registers, as the vector units are the busy ones.
  template <class Vector, class Lane, class Offset>
  TELQUEL_INLINE Vector gather(const Offset& at) const {
    constexpr int kTogether = 8 / sizeof(Lane);
    return join<Vector>([&](int index) TELQUEL_LAMBDA {
      uint64_t lanes = 0;
      TELQUEL_UNROLL for (int i = 0; i < kTogether; ++i) lanes |=
          uint64_t{load<Lane>(address(kTogether * index + i, at))} << 8 * sizeof(Lane) * i;
      asm("" : "+r"(lanes));  // or the compiler would do this with vectors after all
      return lanes;
    });
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD::blocks
