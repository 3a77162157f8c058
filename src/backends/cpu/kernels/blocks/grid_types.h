#pragma once

#include "backends/cpu/kernels/blocks/k_types.h"

// The IQ1, IQ2 and IQ3 types, whose codes are points of a grid. Scalar code looks the points up, and vector
// code applies the signs and the scales. span.h explains the interface.

namespace telquel::cpu::TELQUEL_BUILD::blocks {

TELQUEL_INLINE uint32_t u8_at(const std::byte* p) { return load<uint8_t>(p); }

template <int kBytes>
struct GridFields : LargeFields<kBytes> {
  // Fills the span's codes. eight(block, run, i) returns the grid's values for columns 8i to 8i + 7 of a run.
  template <class Eight>
  TELQUEL_INLINE void look_up(const Eight& eight, Span& span) const {
    using Pair = uint64_t __attribute__((vector_size(16)));
    constexpr int kBlockLanes = min(8, kLanes);
    Pair runs[kLanes][2];
    for (int done = 0; done < kLanes; done += kBlockLanes) {
      const std::byte* block = this->address(done, 0);
      _Pragma("GCC unroll 1") for (int64_t lane = 0; lane < kBlockLanes; ++lane) {
        const int64_t run = this->first + lane;
        runs[done + lane][0] = Pair{eight(block, run, 0), eight(block, run, 1)};
        runs[done + lane][1] = Pair{eight(block, run, 2), eight(block, run, 3)};
      }
    }
    const Fields<1, sizeof runs[0]> values{reinterpret_cast<const std::byte*>(runs), 0};
    values.words(0, span.codes);
    values.words(16, span.codes + 4);
  }

  // A word for each run, from a field that has `bytes_each` for each.
  TELQUEL_INLINE Bits run_word(int at, int bytes_each) const {
    return this->word([&](int run) TELQUEL_LAMBDA { return at + bytes_each * run; });
  }

  // The last `count` bytes, 4 or 8, have a 4-bit scale for each part of each run.
  TELQUEL_INLINE Bits last_nibbles(int count, int part) const {
    const Bits index = count == 4 ? this->runs() : 2 * this->runs() + part;
    return byte_of(this->quads(kBytes - 16), 16 - count + index / 2) >> index % 2 * 4 & 15;
  }
};

TELQUEL_INLINE Vec odd_multiple(Vec unit, Bits scale) { return unit * to_floats(2 * scale + 1); }

// Negates the codes whose bit of `signs` is set.
TELQUEL_INLINE void apply_signs(Bits signs, Span& span) {
  TELQUEL_UNROLL for (int step = 0; step < kRunSteps; ++step) {
    const Bytes codes = bytes(span.codes[step]);
    const Bytes sign = bytes(bits_of_step(signs, step) & kStepBits);
    span.codes[step] = from_signed_bytes(reinterpret_cast<Bits>(sign != 0 ? -codes : codes));
  }
}

// Each byte has seven signs, and gets the eighth that makes their number even.
TELQUEL_INLINE Bits with_eighth_signs(Bits sevens) {
  Bits parity = sevens ^ sevens >> 4;
  parity ^= parity >> 2;
  return sevens | ((parity ^ parity >> 1) & kEachByte) << 7;
}

// The same, for a word that starts with four times seven signs.
TELQUEL_INLINE Bits packed_signs(Bits word) {
  return with_eighth_signs((word & 0x7F) | (word << 1 & 0x7F00) | (word << 2 & 0x7F0000) |
                           (word << 3 & 0x7F000000));
}

struct Iq2Xxs {
  static constexpr Form kForm = wide_form(66);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const GridFields<66> fields{chunk, first};
    const Bits word = fields.run_word(6, 8);
    Span span{.scale = {odd_multiple(fields.block_scale() / 8, word >> 28)}};
    fields.look_up([](const std::byte* block, int64_t run,
                      int i) { return load<uint64_t>(kIq2XxsGrid.points[u8_at(block + 2 + run * 8 + i)]); },
                   span);
    apply_signs(packed_signs(word), span);
    return span;
  }
};

struct Iq2Xs {
  static constexpr Form kForm = wide_form(74, 2);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const GridFields<74> fields{chunk, first};
    const Vec unit = fields.block_scale() / 8;
    Span span{.scale = {odd_multiple(unit, fields.last_nibbles(8, 0)),
                        odd_multiple(unit, fields.last_nibbles(8, 1))}};
    fields.look_up(
        [](const std::byte* block, int64_t run, int i) {
          return load<uint64_t>(kIq2XsGrid.points[load<uint16_t>(block + 2 + 8 * run + 2 * i) & 511]);
        },
        span);
    const auto two = [&](int at) TELQUEL_LAMBDA {
      const Bits codes = fields.run_word(at, 8);
      return (codes >> 9 & 0x7F) | (codes >> 17 & 0x7F00);
    };
    apply_signs(with_eighth_signs(two(2) | two(6) << 16), span);
    return span;
  }
};

struct Iq2S {
  static constexpr Form kForm = wide_form(82, 2);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const GridFields<82> fields{chunk, first};
    const Vec unit = fields.block_scale() / 8;
    Span span{.scale = {odd_multiple(unit, fields.last_nibbles(8, 0)),
                        odd_multiple(unit, fields.last_nibbles(8, 1))}};
    fields.look_up(
        [](const std::byte* block, int64_t run, int i) {
          const uint32_t high = u8_at(block + 66 + run) >> i * 2 & 3;
          return load<uint64_t>(kIq2SGrid.points[u8_at(block + 2 + 4 * run + i) | high << 8]);
        },
        span);
    apply_signs(fields.run_word(34, 4), span);
    return span;
  }
};

TELQUEL_INLINE uint64_t two_points(const int8_t* first, const int8_t* second) {
  return load<uint32_t>(first) | uint64_t{load<uint32_t>(second)} << 32;
}

struct Iq3Xxs {
  static constexpr Form kForm = wide_form(98);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const GridFields<98> fields{chunk, first};
    const Bits word = fields.run_word(66, 4);
    Span span{.scale = {odd_multiple(fields.block_scale() / 4, word >> 28)}};
    fields.look_up(
        [](const std::byte* block, int64_t run, int i) {
          return two_points(kIq3XxsGrid.points[u8_at(block + 2 + 8 * run + 2 * i)],
                            kIq3XxsGrid.points[u8_at(block + 3 + 8 * run + 2 * i)]);
        },
        span);
    apply_signs(packed_signs(word), span);
    return span;
  }
};

struct Iq3S {
  static constexpr Form kForm = wide_form(110);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const GridFields<110> fields{chunk, first};
    Span span{.scale = {odd_multiple(fields.block_scale(), fields.last_nibbles(4, 0))}};
    fields.look_up(
        [](const std::byte* block, int64_t run, int i) {
          const uint32_t high = u8_at(block + 66 + run) >> i * 2;
          return two_points(kIq3SGrid.points[u8_at(block + 2 + 8 * run + 2 * i) | (high & 1) << 8],
                            kIq3SGrid.points[u8_at(block + 3 + 8 * run + 2 * i) | (high & 2) << 7]);
        },
        span);
    apply_signs(fields.run_word(74, 4), span);
    return span;
  }
};

// An IQ1 weight is a grid value plus or minus 1/8. This returns 8 * value + 1, or - 1 where bit 0 of `down`
// is set.
TELQUEL_INLINE Bits shifted_eighths(Bits values, Bits down) {
  const Bits shift = -(down & 1) | kEachByte;
  return from_signed_bytes(reinterpret_cast<Bits>(bytes(values << 3 & 0xF8 * kEachByte) + bytes(shift)));
}

struct Iq1S {
  static constexpr Form kForm = wide_form(50);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const GridFields<50> fields{chunk, first};
    const Bits top = byte_of(fields.quads(34), 2 * fields.runs() + 1);
    Span span{.scale = {odd_multiple(fields.block_scale() / 8, top >> 4 & 7)}};
    fields.look_up(
        [](const std::byte* block, int64_t run, int i) {
          const uint32_t high = load<uint16_t>(block + 34 + run * 2) >> i * 3 & 7;
          return load<uint64_t>(kIq1Grid.points[u8_at(block + 2 + 4 * run + i) | high << 8]);
        },
        span);
    TELQUEL_UNROLL for (Bits& codes : span.codes) codes = shifted_eighths(codes, top >> 7);
    return span;
  }
};

struct Iq1M {
  static constexpr Form kForm = wide_form(56, 2);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const GridFields<56> fields{chunk, first};
    const Bits last = fields.quads(40), runs = fields.runs();
    const Bits low = spread(last, last, 2), high = spread(last, last, 3);
    const Bits d = (low >> 12 & 15) | (low >> 24 & 0xF0) | (high >> 4 & 0xF00) | (high >> 16 & 0xF000);
    const Vec unit = widen_halves(__builtin_convertvector(d, Halves)) / 8;
    const Bits scales = (runs < 4 ? low : high) >> (runs / 2 % 2 * 16 + runs % 2 * 6);
    Span span{.scale = {odd_multiple(unit, scales & 7), odd_multiple(unit, scales >> 3 & 7)}};
    fields.look_up(
        [](const std::byte* block, int64_t run, int i) {
          return load<uint64_t>(kIq1Grid.points[u8_at(block + 4 * run + i) |
                                                (u8_at(block + 32 + 2 * run + i / 2) >> i % 2 * 4 & 7) << 8]);
        },
        span);
    const Bits downs = fields.run_word(32, 2);
    TELQUEL_UNROLL for (int step = 0; step < kRunSteps; ++step) span.codes[step] =
        shifted_eighths(span.codes[step], downs >> (step / 2 * 4 + 3));
    return span;
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD::blocks
