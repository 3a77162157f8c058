#pragma once

#include "backends/cpu/kernels/blocks/arithmetic.h"

// Matrix products with GGUF's block types, which are read as stored. The order of summation is that of
// ../matmul.h, so a token's bits do not depend on the code path:
//
//   a few tokens     stream           Each span is unpacked to registers, where it meets every token.
//   more             through_panels   The strip is unpacked once, to a buffer that all tokens read.
//
// A row is read in whole chunks. If it ends within one, the blocks that follow it are multiplied by zeros.

namespace telquel::cpu::TELQUEL_BUILD::blocks {

// Unpacks `count` chunks of one row into a panel (see PanelJob), and prefetches as many from `ahead` bytes
// further on. `out` is the row's first operand, and the operands of the tile's other row lie between this
// one's.
template <class Type, bool kInWords>
void to_panel(const std::byte* chunk, int64_t count, int64_t ahead, Bits* out) {
  constexpr Form kForm = Type::kForm;
  constexpr int64_t kChunkBytes = kForm.chunk_bytes();
  constexpr int kSteps = (kInWords ? 2 : 1) * kRunSteps / kForm.parts;
  const auto append = [&](auto vector) TELQUEL_LAMBDA {
    store(out, vector);
    out += kHalfTileRows;
  };
  for (; count > 0; --count, chunk += kChunkBytes) {
    TELQUEL_UNROLL for (int64_t i = 0; i < kChunkBytes; i += kCacheLine)
        __builtin_prefetch(chunk + ahead + i);
    TELQUEL_UNROLL for (int first = 0; first < kChunkSpans * kLanes; first += kLanes) {
      const Span span = Type::open(chunk, first);
      TELQUEL_UNROLL for (int part = 0; part < kForm.parts; ++part) {
        TELQUEL_UNROLL for (int step = 0; step < kSteps; ++step)
            append(operand<Type, kInWords>(span, part * kSteps + step));
        append(span.scale[part]);
        if constexpr (kForm.has_minimum) append(bias<Type>(span, part));
      }
    }
  }
}

// What the code that all types share knows of one.
struct Unpacker {
  Form form;
  void (*to_panel)(const std::byte* chunk, int64_t count, int64_t ahead, Bits* out);
};

template <class Type, bool kInWords>
inline constexpr Unpacker kUnpacker{Type::kForm, to_panel<Type, kInWords>};

// through_panels() calls its unit of columns a block. Here that is a chunk, and not one of GGUF's blocks.
template <class A>
struct ChunkStrip : Segments {
  using Math = typename A::Math;
  using Operand = Bits;
  static constexpr bool kScalesSums = true;
  static constexpr int kStepsPerSum = A::kSteps;
  static constexpr int kSteps = kChunkSpans * A::kParts * A::kSteps;

  ChunkStrip(const Product& call, const Unpacker& of_type)
      : Segments(call, parts(call.weights.cols, kChunkColumns), A::kSegmentChunks), type(of_type) {}

  int64_t block_bytes() const { return type.form.chunk_bytes(); }
  const std::byte* codes(int64_t row, int64_t chunk) const { return row_codes(row) + chunk * block_bytes(); }
  const std::byte* codes_after(int64_t end) const { return end < blocks ? codes(0, end) : product.upcoming; }

  int64_t tile_tokens(int64_t token) const { return min(kTileTokens, product.tokens - token); }
  const typename A::Input* input(int64_t token, int64_t chunk) const {
    return reinterpret_cast<const typename A::Input*>(product.packed + token * A::token_bytes(weights.cols)) +
           chunk * tile_tokens(token) * A::kChunkInputs;
  }

  const Unpacker& type;
};

template <class A>
void decode_panel(const ChunkStrip<A>& strip, int64_t first, int64_t end, Bits* panel) {
  constexpr int kEntries = kChunkSpans * A::kParts * (A::kSteps + (A::kBiased ? 2 : 1));  // per chunk and row
  static_assert(kStripRows * A::kSegmentChunks * kEntries * sizeof(Vec) <= sizeof(ProductWorkspace::panel));
  const int64_t rows = strip.product.rows;
  for (int64_t row = 0; row < parts(rows, kHalfTileRows) * kHalfTileRows; ++row) {
    const int64_t own = row % kHalfTileRows;
    strip.type.to_panel(strip.codes(min(row, rows - 1), first), end - first, 2 * strip.weights.row_bytes,
                        panel + (row - own) * (end - first) * kEntries + own);
  }
}

// Multiplies one chunk by each token. `x` is the chunk's inputs, and totals[4 * t] is token t's sum.
template <class Type, class A>
TELQUEL_INLINE void add_chunk(const std::byte* chunk, const typename A::Input* x, int64_t tokens,
                              Vec* totals) {
  using Math = typename A::Math;
  TELQUEL_UNROLL for (int first = 0; first < kChunkSpans * kLanes;
                      first += kLanes, x += A::kParts * A::kPartInputs) {
    const Span span = Type::open(chunk, first);
    int64_t t = 0;
    do {
      Vec total = totals[4 * t];
      TELQUEL_UNROLL for (int part = 0; part < A::kParts; ++part) {
        const auto* inputs = x + t * A::kChunkInputs + part * A::kPartInputs;
        auto sums = Type::kForm.centre == 0 ? typename A::Sums{} : Math::start(inputs + A::kSteps);
        TELQUEL_UNROLL for (int step = 0; step < A::kSteps; ++step) sums =
            Math::multiply_add(operand<Type, A::kInWords>(span, part * A::kSteps + step), inputs[step], sums);
        total = Math::add_scaled(sums, span.scale[part], inputs + A::kSteps + 1, total);
        if constexpr (A::kBiased)
          total = fma(bias<Type>(span, part), load(inputs + A::kSteps + Math::kInputSum), total);
      }
      totals[4 * t] = total;
    } while (++t < tokens);
  }
}

// Computes rows r, r + apart, r + 2 * apart and r + 3 * apart together, for `rows` values of r. The inputs
// then come from the L2 cache only once for four rows. With apart = 0, this computes each leftover row four
// times. So few tokens are never split between calls, so product.tokens is also the number that were packed.
template <class Type, class A, int kMostTokens>
void stream(const Segments& strip, int64_t first_row, int64_t rows, int64_t apart) {
  constexpr int64_t kChunkBytes = Type::kForm.chunk_bytes();
  const int64_t tokens = kMostTokens == 1 ? 1 : strip.product.tokens;
  const int64_t range_bytes = apart * strip.weights.row_bytes;
  const int64_t distance = min(kBytesInFlight / 4, range_bytes);
  const std::byte* turn = strip.row_codes(apart) - distance;  // from here, prefetches are for the next strip
  const int64_t jump = strip.product.upcoming - turn;
  const bool spare_caches = strip.product.spare_caches;
  Vec totals[kMostTokens * 4] = {};
  Four sums[kMostTokens] = {};
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    const std::byte* codes = strip.row_codes(row);
    const auto* x = reinterpret_cast<const typename A::Input*>(strip.product.packed);
    for (int64_t first = 0; first < strip.blocks; first += strip.segment_blocks) {
      for (int64_t left = strip.segment_end(first) - first; left > 0;
           --left, codes += kChunkBytes, x += tokens * A::kChunkInputs) {
        const int64_t ahead = codes < turn ? distance : jump;
        const std::byte* chunk = codes;
        _Pragma("GCC unroll 1") for (int r = 0; r < 4; ++r) {
          TELQUEL_UNROLL for (int64_t i = 0; i < kChunkBytes; i += kCacheLine) {
            spare_caches ? __builtin_prefetch(chunk + ahead + i, 0, 0)
                         : __builtin_prefetch(chunk + ahead + i);
          }
          // Otherwise the compiler would load the inputs ahead of this loop, and keep them on the stack.
          asm volatile("" : "+r"(x));
          add_chunk<Type, A>(chunk, x, tokens, totals + r);
          chunk += range_bytes;
        }
      }
      for (int64_t t = 0; t < tokens; ++t) {
        Vec* own = totals + 4 * t;
        TELQUEL_UNROLL for (int r = 0; r < 4; ++r) own[r] =
            with_segment_scale<typename A::Math>(own[r], x - (tokens - 1 - t) * A::kChunkInputs, 1);
        const Four four = sum_lanes(own[0], own[1], own[2], own[3]);
        sums[t] = first == 0 ? four : four + sums[t];
        TELQUEL_UNROLL for (int r = 0; r < 4; ++r) own[r] = Vec{};
      }
    }
    for (int64_t t = 0; t < tokens; ++t) {
      TELQUEL_UNROLL for (int r = 0; r < 4; ++r) strip.sums(t, row)[r * apart] = sums[t][r];
    }
  }
}

using Streamer = void (*)(const Segments& strip, int64_t first_row, int64_t rows, int64_t apart);

// A is the Arithmetic of panels.
template <class A>
[[gnu::noinline]] void multiply(const Product& product, const Unpacker& type, Streamer few) {
  const ChunkStrip<A> strip(product, type);
  if (product.packed_tokens > A::kMostStreamedTokens) return through_panels(strip);
  const int64_t quarter = product.rows / 4;
  few(strip, 0, quarter, quarter);
  if (const int64_t left = product.rows % 4; left > 0) few(strip, 4 * quarter, left, 0);
  strip.finish(0, product.tokens);
}

}  // namespace telquel::cpu::TELQUEL_BUILD::blocks
