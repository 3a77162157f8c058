#pragma once

#include "backends/cpu/kernels/blocks/span.h"
#include "backends/cpu/kernels/quantised_int16.h"

// How a span is multiplied, and how its inputs are packed. This is the arithmetic of quantised_int8.h and
// quantised_int16.h: a part of a run is summed exactly in integers, and then scaled. A type with minimums
// also adds bias * (the sum of the part's inputs).

namespace telquel::cpu::TELQUEL_BUILD::blocks {

// Returns a span's operand number `step`. As int16 (kInWords), those are a vector's even codes and then its
// odd ones, minus the centre. As bytes, the codes are unchanged, and their sums start at -centre * (sum of
// inputs).
template <class Type, bool kInWords>
TELQUEL_INLINE Bits operand(const Span& span, int step) {
  if constexpr (!kInWords) return span.codes[step];
  const Bits pairs = span.codes[step / 2];
  if constexpr (Type::kForm.is_wide && kWideZero == 0) {
    using Words = int16_t __attribute__((vector_size(sizeof(Vec))));
    return reinterpret_cast<Bits>(reinterpret_cast<Words>(step % 2 == 0 ? pairs << 8 : pairs) >> 8);
  } else {
    using Words = uint16_t __attribute__((vector_size(sizeof(Vec))));
    const auto words = reinterpret_cast<Words>(pairs);
    return reinterpret_cast<Bits>((step % 2 == 0 ? words & 0xFF : words >> 8) -
                                  static_cast<uint16_t>(Type::kForm.centre));
  }
}

// The weight that a code at the centre stands for, in a type with minimums.
template <class Type>
TELQUEL_INLINE Vec bias(const Span& span, int part) {
  if constexpr (Type::kForm.centre == 0) return -span.minimum[part];
  return fma(span.scale[part], splat(Type::kForm.centre), -span.minimum[part]);
}

// Base, with the sum of a part's inputs as one more extra input, like the `bsums` of ggml's Q8_K.
template <class Base>
struct Biased : Base {
  static constexpr int kInputSum = 2;
  static constexpr int kExtraInputs = max(Base::kExtraInputs, kInputSum + 1);
};

template <bool kFirst, class First, class Second>
struct Either {
  using Type = First;
};
template <class First, class Second>
struct Either<false, First, Second> {
  using Type = Second;
};

// Base is Int8Math, DigitMath or WordMath. The types that agree in these three share all of their code but
// the unpacking.
template <class Base, int kPartCount, bool kHasMinimum>
struct Arithmetic {
  using Math = typename Either<kHasMinimum, Biased<Base>, Base>::Type;
  using Input = typename Math::Input;
  using Sums = decltype(Math::start(nullptr));
  static constexpr int kParts = kPartCount;
  static constexpr bool kBiased = kHasMinimum;
  static constexpr bool kInWords = Base::kColumns == 2 * kLanes;
  static constexpr int kSteps = kSpanColumns / kParts / Base::kColumns;  // in a part
  static constexpr int kPartInputs = kSteps + Math::kExtraInputs;
  static constexpr int kChunkInputs = kChunkSpans * kParts * kPartInputs;
  static constexpr bool kIsInt8 = !kInWords && sizeof(Input) == sizeof(Vec);

  static constexpr int kMostStreamedTokens = kIsInt8 ? 16 : 8;  // beyond this, a panel is faster

  // A few tokens are packed as int8 digits, and many as words. Both must cut a row into the same segments, or
  // a token's bits would depend on its batch.
  static constexpr int64_t kSegmentChunks = (kIsInt8 ? 3072 : 1536) / kChunkColumns;
  static int64_t token_bytes(int64_t cols) {
    constexpr int64_t kChunkBytes = kChunkSpans * (kRunSteps + 3 * kParts) * (kIsInt8 ? 1 : 2) * sizeof(Vec);
    static_assert(kChunkBytes >= kChunkInputs * sizeof(Input));
    return parts(cols, kChunkColumns) * kChunkBytes;
  }

  // For panels, the packed inputs are [tile of tokens][chunk][span][part][input][token of the tile]. If they
  // are `streamed`, they are [chunk][token][span][part][input].
  [[gnu::noinline]] static void pack(const PackJob& job, int centre, bool streamed) {
    const int64_t tile_start = streamed ? 0 : job.token - job.token % kTileTokens;
    const int64_t tokens = streamed ? job.tokens : min(kTileTokens, job.tokens - tile_start);
    const int64_t stride = streamed ? 1 : tokens;
    auto* chunk = reinterpret_cast<Input*>(job.packed + tile_start * token_bytes(job.cols)) +
                  (job.token - tile_start) * (streamed ? kChunkInputs : 1);
    constexpr int kPartColumns = kRunColumns / kParts;
    const int64_t chunks = parts(job.cols, kChunkColumns), segment = segment_length(chunks, kSegmentChunks);
    for (int64_t first = 0; first < chunks; first += segment) {
      const int64_t count = min(segment, chunks - first);
      Bits columns[kSegmentChunks * kChunkSpans * kRunColumns];
      for (int64_t span = 0; span < count * kChunkSpans; ++span) {
        const int64_t col = first * kChunkColumns + span * kSpanColumns;
        gather(job.x + min(col, job.cols), job.cols - col, columns + span * kRunColumns);
      }
      const auto* x = reinterpret_cast<const float*>(columns);
      Bits largest = largest_magnitudes(x, kScalesSegments<Math> ? count * kChunkColumns : 0);
      for (int64_t i = 0; i < count; ++i, chunk += tokens * kChunkInputs) {
        for (int part = 0; part < kChunkSpans * kParts; ++part, x += kPartColumns * kLanes) {
          if constexpr (!kScalesSegments<Math>) largest = largest_magnitudes(x, kPartColumns * kLanes);
          const Strided<Input> out{chunk + part * kPartInputs * stride, stride};
          Base::template quantise<kSteps>(x, largest, out);
          add_sums(out, centre);
        }
      }
    }
  }

 private:
  // Transposes a span of inputs, of which `count` exist, so that a vector has one column of each run.
  TELQUEL_INLINE static void gather(const float* x, int64_t count, Bits* columns) {
    float padded[kSpanColumns];
    if (count < kSpanColumns) {
      for (int i = 0; i < kSpanColumns; i += kLanes) store(padded + i, i < count ? load(x + i) : Vec{});
      x = padded;
    }
    const Fields<1, kRunColumns * sizeof(float)> runs{reinterpret_cast<const std::byte*>(x), 0};
    _Pragma("GCC unroll 1") for (int step = 0; step < kRunSteps; ++step) {
      Bits four[4];
      runs.words(16 * step, four);
      TELQUEL_UNROLL for (int i = 0; i < 4; ++i)
          store(columns + 4 * step + i, four[kInWords ? i % 2 * 2 + i / 2 : i]);
    }
  }

  // Completes the extra inputs of a part: the initial value of its sums, and the sum of its inputs.
  TELQUEL_INLINE static void add_sums(Strided<Input> x, int centre) {
    const Bits ones = Bits{} + (kInWords ? 0x00010001 : kEachByte);
    Sums start{}, sum{};
    for (int step = 0; step < kSteps; ++step) {
      const Input input = x.data[step * x.stride];
      if constexpr (!kInWords) start = Base::multiply_add(ones * centre, negated(input), start);
      if constexpr (kHasMinimum) sum = Base::multiply_add(ones, input, sum);
    }
    Input* extra = x.data + kSteps * x.stride;
    extra[0] = start;
    if constexpr (kHasMinimum)
      store(extra + 2 * x.stride, Base::add_scaled(sum, splat(1), extra + x.stride, Vec{}));
  }

  TELQUEL_INLINE static Bits negated(Bits input) { return reinterpret_cast<Bits>(-bytes(input)); }
  TELQUEL_INLINE static Digits negated(Digits input) { return {negated(input.high), negated(input.low)}; }
};

}  // namespace telquel::cpu::TELQUEL_BUILD::blocks
