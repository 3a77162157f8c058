#include "backends/cpu/peaks.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/os/machine.h"
#include "base/os/memory.h"
#include "base/thread_pool.h"

namespace telquel::cpu {
namespace {

// Returns the median rate of several passes, in billions per second. `work` returns the bytes or operations
// that it did.
double rate(ThreadPool& pool, int64_t items, const std::function<int64_t(int64_t item)>& work) {
  std::array<double, 7> rates{};
  for (double& measured : rates) {
    std::atomic<int64_t> done = 0;
    const Stopwatch clock;
    pool.for_each(items, [&](int64_t item) { done += work(item); });
    measured = static_cast<double>(done) / clock.seconds() / 1e9;
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

}  // namespace

Peaks measure_peaks(const KernelTable& kernels, int threads) {
  constexpr int64_t kPiece = int64_t{4} << 20;
  constexpr int64_t kRounds = 200'000;
  ThreadPool pool(threads);
  // The buffer is much larger than the last-level cache.
  const int64_t pieces = std::min(std::max(256, 16 * threads) * kPiece, memory_limit() / 4) / kPiece;
  const Mapping memory = Mapping::anonymous(pieces * kPiece);
  memory.prefer_huge_pages();
  pool.for_each(pieces, [&](int64_t i) { std::memset(memory.data() + i * kPiece, 1, kPiece); });

  Peaks peaks{};
  peaks.read_gbps = rate(pool, pieces, [&](int64_t i) {
    kernels.read_memory(memory.data() + i * kPiece, kPiece);
    return kPiece;
  });
  peaks.f32_gflops = rate(pool, 64 * threads, [&](int64_t) { return kernels.f32_peak(kRounds); });
  if (kernels.bf16_peak != nullptr) {
    peaks.bf16_gflops = rate(pool, 64 * threads, [&](int64_t) { return kernels.bf16_peak(kRounds); });
  }
  return peaks;
}

}  // namespace telquel::cpu
