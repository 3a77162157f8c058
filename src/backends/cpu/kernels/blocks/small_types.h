#pragma once

#include "backends/cpu/kernels/blocks/span.h"
#include "tensor/code_books.h"

// The block types of 32 or 64 columns. span.h explains the interface.

namespace telquel::cpu::TELQUEL_BUILD::blocks {

// Unpacks 16 bytes for each run, whose low nibbles are its first 16 columns and whose high ones are the rest.
template <class Place, class Offset>
TELQUEL_INLINE void unpack_nibbles(const Place& fields, const Offset& at, Span& span) {
  Bits words[4];
  fields.words(at, words);
  TELQUEL_UNROLL for (int step = 0; step < kRunSteps; ++step) span.codes[step] =
      nibbles(words[step % 4], step / 4);
}

TELQUEL_INLINE void look_up_codes(Bits table, Span& span) {
  TELQUEL_UNROLL for (Bits& codes : span.codes) codes = lookup_bytes(table, codes);
}

TELQUEL_INLINE Bits iq4_table() {
  return from_signed_bytes(repeat_16_bytes(reinterpret_cast<const uint8_t*>(kIq4Values)));
}

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <int kBits, bool kMinimum>
struct Linear {
  static constexpr int kScaleBytes = kMinimum ? 4 : 2;
  static constexpr int kBytes = kScaleBytes + 4 * kBits;
  static constexpr int kMiddle = 1 << (kBits - 1);
  static constexpr Form kForm{
      .bytes_in_256 = 8 * kBytes, .centre = kMinimum && kBits == 4 ? 0 : kMiddle, .has_minimum = kMinimum};

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const Fields<1, kBytes> fields{chunk, first};
    Span span{.scale = {widen_halves(fields.halves(0))}};
    if constexpr (kMinimum) span.minimum[0] = -widen_halves(fields.halves(2));
    unpack_nibbles(fields, kBytes - 16, span);
    if constexpr (kBits == 5) {
      const Bits fifth = fields.word(kScaleBytes);
      const Bytes sixteen =
          in_register(Bytes{} + 16);  // against a constant, GCC misses that this is a minimum
      TELQUEL_UNROLL for (int step = 0; step < kRunSteps; ++step) {
        const Bytes bit = bytes(bits_of_step(fifth, step) & kStepBits);
        span.codes[step] |= reinterpret_cast<Bits>(bit < sixteen ? bit : sixteen);
      }
    }
    return span;
  }
};

struct Q8 {
  static constexpr Form kForm = wide_form(8 * 34);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const Fields<1, 34> fields{chunk, first};
    Span span{.scale = {widen_halves(fields.halves(0))}};
    fields.words(2, span.codes);
    fields.words(18, span.codes + 4);
    TELQUEL_UNROLL for (Bits& codes : span.codes) codes = from_signed_bytes(codes);
    return span;
  }
};

struct Iq4Nl {
  static constexpr Form kForm = wide_form(8 * 18);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const Fields<1, 18> fields{chunk, first};
    Span span{.scale = {widen_halves(fields.halves(0))}};
    unpack_nibbles(fields, 2, span);
    look_up_codes(iq4_table(), span);
    return span;
  }
};

// The FP4 types' codes are twice the weight, plus 16, and their scales are halved to match.

struct Mxfp4 {
  static constexpr Form kForm{.bytes_in_256 = 8 * 17, .centre = 16};

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const Fields<1, 17> fields{chunk, first};
    const Halves exponents = fields.halves(0) & 0xFF, one = Halves{} + 1;
    // The scale is 2^(e - 128). The two exponents for which that is subnormal give 0.
    const Halves of_half = (exponents > one ? exponents : one) - one;
    Span span{.scale = {as_floats(load_u16(&of_half) << 23)}};
    unpack_nibbles(fields, 1, span);
    look_up_codes(repeat_16_bytes(kDoubledE2M1), span);
    return span;
  }
};

struct Nvfp4 {
  static constexpr Form kForm{.bytes_in_256 = 4 * 36, .centre = 16, .parts = 2};

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const Fields<2, 36> fields{chunk, first};
    const Halves pairs = fields.halves([](int run) { return 2 * run; });
    Span span{};
    TELQUEL_UNROLL for (int part = 0; part < 2; ++part) {
      const Halves e4m3 = pairs >> 8 * part & 0x7F;
      span.scale[part] = widen_halves(e4m3 == 0x7F ? Halves{} : e4m3 << 7) * (kE4M3Unit / 2);
    }
    Bits words[4];
    fields.words([](int run) { return 4 + 16 * run; }, words);
    TELQUEL_UNROLL for (int step = 0; step < kRunSteps; ++step) span.codes[step] =
        nibbles(words[step / 4 * 2 + step % 2], step / 2 % 2);
    look_up_codes(repeat_16_bytes(kDoubledE2M1), span);
    return span;
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD::blocks
