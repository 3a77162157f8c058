#pragma once

#include "backends/cpu/kernels/functions.h"
#include "backends/cpu/kernels/outer_tile.h"

// Attention over one span of keys that every head shares. The keys are
// scattered rows, so each SIMD lane holds one head while scoring. The softmax then needs no horizontal sums.

namespace telquel::cpu::TELQUEL_BUILD {

template <class Cache>
class SharedAttention {
  using Math = typename Cache::Math;
  static constexpr int kPerWord = Math::kColumns / kLanes;  // numbers per 32-bit word: 1 f32 or 2 bf16

  // Lets OuterTile read the workspace, whose words are already converted to the arithmetic's type.
  struct Words {
    using Sum = Vec;
    using Math = typename Cache::Math;
    static constexpr int kFactors = 1;
    TELQUEL_INLINE static auto operand(const uint32_t* words, int /*part*/) {
      return load<typename Math::Operand>(words);
    }
  };

 public:
  static void load_queries(const float* heads, float scale, const SharedQueries& out, float* workspace) {
    constexpr int kBlock = 16;
    const int64_t words = out.padded_dim / kPerWord;
    const int64_t stride = words + 16;
    for (int64_t first = 0; first < out.padded_heads; first += kBlock) {
      for (int h = 0; h < kBlock; ++h) {
        const int64_t dim = first + h < out.heads ? out.dim : 0;
        const float* head = heads + (first + h) * dim;
        for (int64_t d = 0; d < out.padded_dim; d += Math::kColumns) {
          float scaled[Math::kColumns];
          for (int i = 0; i < Math::kColumns; i += kLanes)
            store(scaled + i, load_some(head + d + i, dim - d - i) * scale);
          store(workspace + h * stride + d / kPerWord, Math::from_floats(scaled, Math::kColumns));
        }
      }
      for (int64_t word = 0; word < words; ++word) {
        TELQUEL_UNROLL for (int h = 0; h < kBlock; ++h) store(out.data + word * out.padded_heads + first + h,
                                                              load<uint32_t>(workspace + h * stride + word));
      }
    }
  }

  static void attend(const SharedJob& job) {
    const SharedAttention span(job);
    const SharedQueries& q = job.queries;
    span.gather();
    multiply({reinterpret_cast<const float*>(span.keys_), span.stride_}, 1, job.count,
             {reinterpret_cast<const uint32_t*>(q.data), q.padded_heads}, q.padded_heads,
             parts(q.dim, kPerWord), {span.scores_, q.padded_heads});
    for (int64_t head = 0; head < q.heads; head += kLanes) span.weigh(head);
    multiply({span.scores_, 1}, q.padded_heads, q.heads, {span.values_, span.stride_}, q.padded_dim,
             parts(job.count, kPerWord), {job.partials, q.padded_dim + kPartialExtra});
  }

 private:
  explicit SharedAttention(const SharedJob& job)
      : job_(job),
        stride_(job.queries.padded_dim + 16),
        keys_(reinterpret_cast<uint32_t*>(job.workspace)),
        values_(keys_ + (kPerWord == 1 && job.keys_are_values ? 0 : kSharedSpanKeys * stride_)),
        scores_(job.workspace + 2 * kSharedSpanKeys * stride_) {}

  TELQUEL_INLINE void copy_row(const uint32_t* row, const uint32_t* ahead, uint32_t* words) const {
    const auto* halves = reinterpret_cast<const uint16_t*>(row);
    const int64_t count = job_.queries.padded_dim / kPerWord;
    for (int64_t word = 0; word < count; word += kLanes) {
      __builtin_prefetch(ahead + word * kPerWord / Cache::kPerUnit);
      store(words + word,
            kPerWord == Cache::kPerUnit ? load<Bits>(row + word) : load_u16(halves + word) << 16);
    }
  }

  // Copies the span's rows into the workspace, as keys and as values. In bf16, a word of keys_ holds two
  // adjacent dimensions of one key, and a word of values_ holds one dimension of two adjacent keys.
  void gather() const {
    const int64_t dim = job_.queries.padded_dim;
    for (int64_t k = 0; k < job_.count; ++k) {
      const int64_t ahead = min(k + 4, job_.count - 1);
      copy_row(job_.keys[k], job_.keys[ahead], keys_ + k * stride_);
      if (kPerWord == 1 && !job_.keys_are_values)
        copy_row(job_.values[k], job_.values[ahead], values_ + k * stride_);
      const auto* row = reinterpret_cast<const uint16_t*>(job_.values[k]);
      for (int64_t d = 0; kPerWord == 2 && d < dim; d += kLanes) {
        __builtin_prefetch(job_.values[ahead] + d / 2);
        uint32_t* pair = values_ + k / 2 * stride_ + d;
        store(pair, k % 2 == 0 ? load_u16(row + d) : load<Bits>(pair) | load_u16(row + d) << 16);
      }
    }
  }

  // out[r][c] = the sum over u below `depth` of factors[r][u] * words[u][c].
  [[gnu::noinline]] static void multiply(Strided<const float> factors, int64_t factor_step, int64_t rows,
                                         Strided<const uint32_t> words, int64_t cols, int64_t depth,
                                         Strided<float> out) {
    const auto columns = [&](int64_t c, auto vectors) {
      for (int64_t r = 0; r < rows; r += kQueryTile) {
        with_count<kQueryTile>(rows - r, [&](auto n) {
          OuterTile<Words, n.kCount, decltype(vectors)::kCount, false> tile;
          tile.add({factors.data + r * factors.stride, factors.stride}, {words.data + c, words.stride}, 0,
                   depth, nullptr, factor_step);
          tile.write(out.data + r * out.stride + c, out.stride);
        });
      }
    };
    int64_t c = 0;
    for (; c + kAttentionVectors * kLanes <= cols; c += kAttentionVectors * kLanes)
      columns(c, Constant<kAttentionVectors>{});
    for (; c < cols; c += kLanes) columns(c, Constant<1>{});
  }

  // Rounds non-negative floats to the nearest bf16, which is left in the upper 16 bits.
  TELQUEL_INLINE static Bits rounded(Vec v) {
    return (as_bits(v) + 0x7FFF + (as_bits(v) >> 16 & 1)) & 0xFFFF0000;
  }

  // Replaces the scores of kLanes heads by softmax weights, exp(score - the head's highest score).
  void weigh(int64_t head) const {
    const int64_t stride = job_.queries.padded_heads;
    float* scores = scores_ + head;
    Vec highest = splat(-kInfinity);
    for (int64_t k = 0; k < job_.count; ++k) {
      const Vec score = load(scores + k * stride);
      highest = highest > score ? highest : score;
    }
    const auto weight = [&](int64_t k) {
      return k < job_.count ? exp_nonpositive(load(scores + k * stride) - highest) : Vec{};
    };
    Vec total{};
    for (int64_t k = 0; k < job_.count; k += kPerWord) {
      const Vec first = weight(k);
      const Vec second = kPerWord == 2 ? weight(k + 1) : Vec{};
      total += first + second;
      store(scores + k / kPerWord * stride,
            kPerWord == 2 ? rounded(first) >> 16 | rounded(second) : as_bits(first));
    }
    const int64_t dim = job_.queries.padded_dim;
    for (int lane = 0; lane < min(kLanes, job_.queries.heads - head); ++lane) {
      float* fields = job_.partials + (head + lane) * (dim + kPartialExtra) + dim;
      fields[kHighestScore] = highest[lane];
      fields[kTotalWeight] = total[lane];
    }
  }

  const SharedJob& job_;
  int64_t stride_;    // words between rows of keys_ or values_; an odd number of cache lines
  uint32_t* keys_;    // [key][word of dimensions]
  uint32_t* values_;  // [word of keys][dimension]
  float* scores_;     // scores as [key][head], then weights as [word of keys][head]
};

}  // namespace telquel::cpu::TELQUEL_BUILD
