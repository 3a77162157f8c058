#pragma once

#include "backends/cpu/kernels/blocks/small_types.h"

// The K types and IQ4_XS, whose blocks have 256 columns. A quad holds half of a block. span.h explains the
// interface.

namespace telquel::cpu::TELQUEL_BUILD::blocks {

template <int kBytes>
struct LargeFields : Fields<8, kBytes> {
  // Gives each quad 16 bytes of a field that has `bytes_each` for each half of the block.
  TELQUEL_INLINE Bits of_half(int at, int bytes_each) const {
    return this->quads([&](int run) TELQUEL_LAMBDA { return at + run / 4 * bytes_each; });
  }

  // The field at `at` has one bit of each code: bit r of byte c belongs to column c of run r. This adds that
  // bit to the codes as bit kBit.
  template <int kBit>
  TELQUEL_INLINE void add_bit_plane(int at, Span& span) const {
    const Bits runs = this->runs();
    TELQUEL_UNROLL for (int step = 0; step < kRunSteps; ++step) {
      const Bits plane = this->quads(at + step / 4 * 16) << (4 - runs / 4 * 4);
      span.codes[step] |= spread(plane, plane, step % 4) >> (runs % 4 + 4 - kBit) & kEachByte << kBit;
    }
  }

  // The field at `at` has two bits of each code, with four runs in the same 32 bytes.
  TELQUEL_INLINE void unpack_bit_pairs(int at, Span& span) const {
    TELQUEL_UNROLL for (int step = 0; step < kRunSteps; ++step) {
      const Bits pairs = of_half(at + step / 4 * 16, 32);
      span.codes[step] = spread(pairs, pairs, step % 4) >> this->runs() % 4 * 2 & 3 * kEachByte;
    }
  }
};

// Fills each lane with the byte of its quad that the lane of `index` names.
TELQUEL_INLINE Bits byte_of(Bits quads, Bits index) { return lookup_bytes(quads, index * kEachByte); }

struct Q2K {
  static constexpr Form kForm{.bytes_in_256 = 84, .parts = 2, .has_minimum = true};

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const LargeFields<84> fields{chunk, first};
    const Vec units = fields.four_f16(76);  // the block ends with its two f16 scales
    Span span{};
    TELQUEL_UNROLL for (int part = 0; part < 2; ++part) {
      const Bits pair = byte_of(fields.quads(0), 2 * fields.runs() + part);
      span.scale[part] = spread<2>(units, units) * to_floats(pair & 15);
      span.minimum[part] = spread<3>(units, units) * to_floats(pair >> 28);
    }
    fields.unpack_bit_pairs(16, span);
    return span;
  }
};

struct Q3K {
  static constexpr Form kForm{.bytes_in_256 = 110, .centre = 4, .parts = 2};

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const LargeFields<110> fields{chunk, first};
    const Bits last = fields.quads(94);  // the scales start at byte 2 of these
    Span span{};
    TELQUEL_UNROLL for (int part = 0; part < 2; ++part) {
      const Bits sub = 2 * fields.runs() + part;
      const Bits low = byte_of(last, 2 + sub % 8) >> sub / 8 * 4 & 15;
      const Bits high = byte_of(last, 10 + sub % 4) >> (4 + sub / 4 * 2) & 48;
      span.scale[part] = fields.block_scale<3>(102) * to_floats((low | high) - 32);
    }
    fields.unpack_bit_pairs(32, span);
    fields.add_bit_plane<2>(0, span);
    return span;
  }
};

// Q4_K and Q5_K.
template <int kBits>
struct WithMinimumK {
  static constexpr int kBytes = 16 + 32 * kBits;
  static constexpr Form kForm{.bytes_in_256 = kBytes, .centre = kBits == 4 ? 0 : 16, .has_minimum = true};

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const LargeFields<kBytes> fields{chunk, first};
    const Bits runs = fields.runs(), late = runs / 4;
    // Unpacks the 6-bit scale and minimum of every run at once. `three` has the three bytes that they can
    // come from, and the shifts bring their low four bits and their high two bits into place.
    const Bits three = lookup_bytes(fields.quads(0), runs % 4 * kEachByte + 0x000C0804);
    const Bits scale = (three >> 16 * late & 15) | (three >> 2 * late & 48);
    const Bits minimum = (three >> (8 + 12 * late) & 15) | (three >> (8 + 2 * late) & 48);
    const Vec units = fields.four_f16(0);
    Span span{.scale = {spread<0>(units, units) * to_floats(scale)},
              .minimum = {spread<1>(units, units) * to_floats(minimum)}};
    // Two runs share 32 bytes: the first has the low nibbles, and the second the high ones.
    TELQUEL_UNROLL for (int step = 0; step < kRunSteps; ++step) {
      const int at = kBytes - 128 + step / 4 * 16;
      const Bits pairs = spread(fields.of_half(at, 64), fields.of_half(at + 32, 64), step % 4);
      span.codes[step] = pairs >> runs % 2 * 4 & 15 * kEachByte;
    }
    if constexpr (kBits == 5) fields.template add_bit_plane<4>(16, span);
    return span;
  }
};

struct Q6K {
  static constexpr Form kForm{.bytes_in_256 = 210, .centre = 32, .parts = 2};

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const LargeFields<210> fields{chunk, first};
    Span span{};
    TELQUEL_UNROLL for (int part = 0; part < 2; ++part) {
      const auto scales = reinterpret_cast<Signed>(byte_of(fields.quads(192), 2 * fields.runs() + part));
      span.scale[part] = fields.block_scale<3>(202) * to_floats(reinterpret_cast<Bits>(scales >> 24));
      const Bits even = fields.of_half(16 * part, 64), odd = fields.of_half(32 + 16 * part, 64);
      const Bits high = fields.of_half(128 + 16 * part, 32);
      constexpr uint32_t kHigh = 48 * kEachByte;
      transpose({nibbles(even, 0) | (high << 4 & kHigh), nibbles(odd, 0) | (high << 2 & kHigh),
                 nibbles(even, 1) | (high & kHigh), nibbles(odd, 1) | (high >> 2 & kHigh)},
                span.codes + 4 * part);
    }
    return span;
  }
};

struct Iq4Xs {
  static constexpr Form kForm = wide_form(136);

  TELQUEL_INLINE static Span open(const std::byte* chunk, int first) {
    const LargeFields<136> fields{chunk, first};
    const Bits head = fields.quads(0);
    const Bits low = spread(head, head, 1) >> 4 * fields.runs() & 15;
    const Bits high = spread(head, head, 0) >> (12 + 2 * fields.runs()) & 48;
    Span span{.scale = {fields.block_scale() * to_floats((low | high) - 32)}};
    unpack_nibbles(fields, [](int run) { return 8 + 16 * run; }, span);
    look_up_codes(iq4_table(), span);
    return span;
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD::blocks
