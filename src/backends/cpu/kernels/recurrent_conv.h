#pragma once

#include "backends/cpu/kernels/rows.h"

namespace telquel::cpu::TELQUEL_BUILD {

inline void recurrent_conv(const ConvJob& job) {
  const int64_t channels = job.channels;
  const int64_t kept = job.tap_count - 1;
  // Returns input row `index`, counting first the rows saved in the state and then the job's own.
  const auto history = [&](int64_t index) {
    return index < kept ? job.from + index * channels : job.x.data + (index - kept) * job.x.stride;
  };
  for (int64_t token = 0; token < job.tokens; ++token) {
    // Successive rows are too far apart for the processor's own prefetcher.
    constexpr int64_t kTokensAhead = 4;
    for (int64_t i = 0; token + kTokensAhead < job.tokens && i < channels; i += kCacheLine / 4) {
      __builtin_prefetch(job.x.data + (token + kTokensAhead) * job.x.stride + i);
      __builtin_prefetch(job.out.data + (token + kTokensAhead) * job.out.stride + i);
    }
    float* out = job.out.data + token * job.out.stride;
    with_count<kMostConvTaps>(job.tap_count, [&](auto n) {
      const float* rows[n.kCount];
      TELQUEL_UNROLL for (int tap = 0; tap < n.kCount; ++tap) rows[tap] = history(token + tap);
      const float* taps = job.taps;
      for (int64_t i = 0, count = channels; i < count; i += kLanes) {
        Vec sum{};
        TELQUEL_UNROLL for (int tap = 0; tap < n.kCount; ++tap) sum =
            fma(load_some(rows[tap] + i, count - i), load_some(taps + tap * count + i, count - i), sum);
        store_some(out + i, count - i, sum);
      }
    });
    finish(out, channels, {.function = job.function, .out = {out}});
  }
  // Copy the oldest row first, so that when the state is updated in place, each row is read before it is
  // overwritten.
  for (int64_t index = 0; index < kept; ++index)
    __builtin_memcpy(job.to + index * channels, history(job.tokens + index), 4 * channels);
}

}  // namespace telquel::cpu::TELQUEL_BUILD
