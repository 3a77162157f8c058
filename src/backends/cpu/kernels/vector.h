#pragma once

// Everything under kernels/ is compiled once per file in builds/, in that build's namespace. It uses no
// standard-library function, for the reason in backends/cpu/kernels.h.

#include "backends/cpu/kernels.h"

#if defined(TELQUEL_SIMD_AVX512)
#include "backends/cpu/simd/avx512.h"
#elif defined(TELQUEL_SIMD_AVX2)
#include "backends/cpu/simd/avx2.h"
#elif defined(TELQUEL_SIMD_NEON)
#include "backends/cpu/simd/neon.h"
#else
#include "backends/cpu/simd/portable.h"
#endif

// Tiles live in registers only if their loops are unrolled and their helpers inlined. A debug build does
// without, as the sanitizers would take minutes to compile so much code.
#ifdef NDEBUG
#define TELQUEL_UNROLL _Pragma("GCC unroll 32")
#define TELQUEL_INLINE [[gnu::always_inline]] inline
#else
#define TELQUEL_UNROLL
#define TELQUEL_INLINE inline
#endif

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int64_t kCacheLine = 64;
inline constexpr float kInfinity = __builtin_inff();

constexpr int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
constexpr int64_t parts(int64_t total, int64_t part) { return (total + part - 1) / part; }

template <class T = Vec>
TELQUEL_INLINE T load(const void* p) {
  T v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}

template <class T>
TELQUEL_INLINE void store(void* p, T v) {
  __builtin_memcpy(p, &v, sizeof v);
}

// Loads the first `count` floats, at most a vector's worth and possibly none. The other lanes are zero.
TELQUEL_INLINE Vec load_some(const float* p, int64_t count) {
  return count >= kLanes ? load(p) : load_first(p, max(count, 0));
}

TELQUEL_INLINE void store_some(float* p, int64_t count, Vec v) {
  count >= kLanes ? store(p, v) : store_first(p, count, v);
}

TELQUEL_INLINE Vec splat(float value) { return value - Vec{}; }
TELQUEL_INLINE Vec as_floats(Bits bits) { return reinterpret_cast<Vec>(bits); }
TELQUEL_INLINE Bits as_bits(Vec v) { return reinterpret_cast<Bits>(v); }

TELQUEL_INLINE Vec to_floats(Bits small) {
  using Signed = int32_t __attribute__((vector_size(sizeof(Vec))));
  return __builtin_convertvector(reinterpret_cast<Signed>(small), Vec);
}

TELQUEL_INLINE Bits lane_numbers() {
  Bits numbers{};
  TELQUEL_UNROLL for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

// Each lane's largest magnitude among `count` floats, for scaling them to integers. It is at least 2^-100, so
// that its reciprocal is finite. Magnitudes are compared as integers, among which a NaN is the largest.
TELQUEL_INLINE Bits largest_magnitudes(const float* x, int64_t count) {
  Bits largest = as_bits(splat(0x1p-100F));
  for (int64_t i = 0; i < count; i += kLanes) {
    const Bits magnitude = as_bits(load_some(x + i, count - i)) & 0x7FFFFFFF;
    largest = magnitude > largest ? magnitude : largest;
  }
  return largest;
}

// The first or the second of the two bf16 values in each lane.
TELQUEL_INLINE Vec widen_bf16(Bits pairs, int which) {
  return as_floats(which == 0 ? pairs << 16 : pairs & 0xFFFF0000);
}

// The base of the Math types, which define how products are summed. An operand is one vector of kColumns
// numbers. In a packed input, each block's operands may be followed by kExtraInputs more vectors: the initial
// value of the block's sums, and their scale.
struct FloatSums {
  static constexpr int kExtraInputs = 0;
  TELQUEL_INLINE static Vec start(const void* /*extra*/) { return Vec{}; }
  TELQUEL_INLINE static Vec add_scaled(Vec sums, Vec scale, const void* /*extra*/, Vec total) {
    return fma(sums, scale, total);
  }
};

// Whether the inputs of a whole segment have one scale, which multiplies the segment's totals.
template <class Math>
inline constexpr bool kScalesSegments = requires { Math::kScalesSegments; };

template <class Math, int kSteps>
inline constexpr int64_t kMostSegmentBlocks =
    kSegmentBytes / ((kSteps + Math::kExtraInputs) * sizeof(typename Math::Input));

// The length of the equal segments, of at most `most` blocks, that a row of `blocks` is cut into.
constexpr int64_t segment_length(int64_t blocks, int64_t most) { return parts(blocks, parts(blocks, most)); }

struct F32Math : FloatSums {
  using Operand = Vec;
  using Input = Vec;
  static constexpr const char* kName = "f32";
  static constexpr int kColumns = kLanes;
  TELQUEL_INLINE static Vec multiply_add(Operand a, Operand b, Vec sum) { return fma(a, b, sum); }
  TELQUEL_INLINE static Operand from_floats(const float* p, int64_t count) { return load_some(p, count); }
};

#if (defined(TELQUEL_SIMD_AVX512) && defined(__AVX512BF16__)) || \
    (defined(TELQUEL_SIMD_NEON) && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC))
#define TELQUEL_HAS_BF16
struct Bf16Math : FloatSums {
  using Operand = Bits;
  using Input = Bits;
  static constexpr const char* kName = "bf16";
  static constexpr int kColumns = 2 * kLanes;
  TELQUEL_INLINE static Vec multiply_add(Operand a, Operand b, Vec sum) { return dot_bf16(a, b, sum); }
  TELQUEL_INLINE static Operand from_floats(const float* p, int64_t count) {
    return round_to_bf16(load_some(p, count), load_some(p + kLanes, count - kLanes));
  }
};
#endif

template <int kValue>
struct Constant {
  static constexpr int kCount = kValue;
};

// Calls action(Constant<count>{}), for a count from 1 to kMost that is known only at run time.
template <int kMost, class Action>
TELQUEL_INLINE void with_count(int64_t count, const Action& action) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_count<kMost - 1>(count, action);
  }
  action(Constant<kMost>{});
}

}  // namespace telquel::cpu::TELQUEL_BUILD
