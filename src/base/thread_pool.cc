#include "base/thread_pool.h"

#include <algorithm>
#include <array>
#include <system_error>

#include "base/error.h"
#include "base/os/interrupt.h"

namespace telquel {
namespace {

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class Loop final : public Task {
 public:
  Loop(int64_t items, const std::function<void(int64_t)>& action) : items_(items), action_(action) {}
  int64_t prepare() override { return items_; }
  void run(int64_t begin, int64_t end, int /*worker*/) override {
    for (int64_t item = begin; item < end; ++item) action_(item);
  }

 private:
  int64_t items_;
  const std::function<void(int64_t)>& action_;
};

}  // namespace

ThreadPool::ThreadPool(int threads, std::shared_ptr<const Placement> placement)
    : size_(threads), placement_(std::move(placement)), teams_{{0, 0, threads}}, shares_(threads) {
  if (placement_) teams_.assign(placement_->teams().begin(), placement_->teams().end());
  const TerminalSignalsBlocked for_new_threads;
  try {
    for (const Team& team : teams_) {
      for (int worker = std::max(team.first_worker, 1); worker < team.end_worker; ++worker) {
        threads_.emplace_back(
            [this, worker, team] { run_with(team, [&] { work_until(stopping_, worker, team); }); });
      }
    }
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorCode::kOutOfMemory, "cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  wake();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run_with(const Team& team, const std::function<void()>& action) const {
  placement_ ? placement_->run_with(team, action) : action();
}

void ThreadPool::place_rows(std::span<const std::byte> matrix, int64_t first, int64_t end,
                            int64_t total) const {
  if (!placement_ || first == end) return;
  const int64_t row_bytes = std::ssize(matrix) / (end - first);
  const auto offset = [&](int worker) {
    return (std::clamp(share_start(total, worker, size_), first, end) - first) * row_bytes;
  };
  for (const Team& team : teams_) {
    const int64_t bytes = offset(team.end_worker) - offset(team.first_worker);
    if (bytes > 0) placement_->move_to(team, matrix.subspan(offset(team.first_worker), bytes));
  }
}

void ThreadPool::run(std::span<Task* const> tasks) {
  pending_ = tasks;
  current_ = nullptr;
  list_finished_ = false;
  run_with(teams_.front(), [this] {
    clock_.lap();
    open_next(0);
    work_until(list_finished_, 0, teams_.front());
  });
}

void ThreadPool::for_each(int64_t items, const std::function<void(int64_t)>& action) {
  Loop loop(items, action);
  run(std::array<Task*, 1>{&loop});
}

void ThreadPool::work_until(const std::atomic<bool>& finished, int worker, const Team& team) {
  const int mates = team.end_worker - team.first_worker;
  const auto share = [&](int turn) {
    return turn < mates ? team.first_worker + (worker - team.first_worker + turn) % mates
                        : (team.end_worker + (worker + turn) % (size_ - mates)) % size_;
  };
  std::span<const std::byte> upcoming;
  while (!finished) {
    const uint64_t seen = opened_;
    int64_t done = 0;
    for (int i = 0; i < size_; ++i) done += drain(shares_[share(i)], i == 0, worker);
    if (done > 0) {
      if (const auto hint = current_->upcoming(worker); !hint.empty()) upcoming = hint;
      if (unfinished_.fetch_sub(done) == done) open_next(worker);
    }
    wait(finished, seen, upcoming);
  }
}

// Runs items from one worker's share of the task until none is left, and returns how many were run. Each
// claim takes a third of the remainder, so that the threads finish at about the same time.
int64_t ThreadPool::drain(Share& share, bool own, int worker) {
  int64_t done = 0;
  for (Range left = share.unclaimed; left.begin < left.end;) {
    const uint32_t count = size_ == 1 ? left.end - left.begin : (left.end - left.begin + 2) / 3;
    const uint32_t first = own ? left.begin : left.end - count;
    const Range rest = own ? Range{first + count, left.end} : Range{left.begin, first};
    if (!share.unclaimed.compare_exchange_weak(left, rest)) continue;
    current_->run(first, first + count, worker);
    done += count;
    left = share.unclaimed;
  }
  return done;
}

void ThreadPool::open_next(int worker) {
  int64_t items = 0;
  while (items <= 1) {
    if (items == 1) current_->run(0, 1, worker);
    if (current_ != nullptr) current_->seconds = clock_.lap();
    if (pending_.empty()) {
      list_finished_ = true;
      return wake();
    }
    current_ = pending_.front();
    pending_ = pending_.subspan(1);
    items = current_->prepare();
  }
  unfinished_.store(items, std::memory_order_relaxed);
  // The last share is never empty, so other threads cannot finish the task before this loop has published all
  // the shares.
  for (int i = 0; i < size_; ++i) {
    const Range share{static_cast<uint32_t>(share_start(items, i, size_)),
                      static_cast<uint32_t>(share_start(items, i + 1, size_))};
    shares_[i].unclaimed.store(share, std::memory_order_release);
  }
  ++opened_;
  wake();
}

// Waits in three stages: spinning covers the short gaps within a forward pass, yielding covers the gaps
// between passes, and after a longer wait the thread sleeps.
void ThreadPool::wait(const std::atomic<bool>& finished, uint64_t seen,
                      std::span<const std::byte>& upcoming) {
  constexpr int kSpins = 512;
  constexpr size_t kBytesPerSpin = 512;
  constexpr double kSecondsBeforeSleep = 1e-3;
  const auto ready = [&] { return finished || opened_ != seen; };
  for (int i = 0; i < kSpins; ++i) {
    if (ready()) return;
    if (upcoming.size() < kBytesPerSpin) {
      relax();
      continue;
    }
    for (size_t at = 0; at < kBytesPerSpin; at += 64) __builtin_prefetch(upcoming.data() + at, 0, 2);
    upcoming = upcoming.subspan(kBytesPerSpin);
  }
  for (const Stopwatch waited; waited.seconds() < kSecondsBeforeSleep;) {
    if (ready()) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  woken_.wait(lock, ready);
  --sleepers_;
}

void ThreadPool::wake() {
  if (sleepers_ == 0) return;
  const std::lock_guard lock(mutex_);
  woken_.notify_all();
}

}  // namespace telquel
