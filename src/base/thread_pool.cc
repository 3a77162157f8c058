#include "base/thread_pool.h"

#include <algorithm>
#include <array>
#include <system_error>

#include "base/error.h"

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

ThreadPool::ThreadPool(int threads) : size_(threads) {
  try {
    for (int worker = 1; worker < threads; ++worker) {
      threads_.emplace_back([this, worker] { work_until(stopping_, worker); });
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

void ThreadPool::run(std::span<Task* const> tasks) {
  pending_ = tasks;
  current_ = nullptr;
  list_finished_ = false;
  clock_.lap();
  open_next(0);
  work_until(list_finished_, 0);
}

void ThreadPool::for_each(int64_t items, const std::function<void(int64_t)>& action) {
  Loop loop(items, action);
  run(std::array<Task*, 1>{&loop});
}

void ThreadPool::work_until(const std::atomic<bool>& finished, int worker) {
  while (!finished) {
    if (!run_some(worker)) wait(finished);
  }
}

// Claims shrink as the task runs out: long runs of memory at first, and an even finish.
bool ThreadPool::run_some(int worker) {
  int64_t ticket = claimed_;
  const int64_t limit = opened_;
  if (ticket >= limit) return false;
  const int64_t count = size_ == 1 ? limit - ticket : std::max<int64_t>(1, (limit - ticket) / (2 * size_));
  if (!claimed_.compare_exchange_weak(ticket, ticket + count)) return true;
  current_->run(ticket - first_ticket_, ticket - first_ticket_ + count, worker);
  if (done_.fetch_add(count) + count == limit) open_next(worker);
  return true;
}

void ThreadPool::open_next(int worker) {
  while (true) {
    if (current_ != nullptr) current_->seconds = clock_.lap();
    if (pending_.empty()) {
      list_finished_ = true;
      break;
    }
    current_ = pending_.front();
    pending_ = pending_.subspan(1);
    const int64_t items = current_->prepare();
    if (items > 1) {
      first_ticket_ = opened_;
      opened_ += items;
      break;
    }
    if (items == 1) current_->run(0, 1, worker);
  }
  wake();
}

// Spins through the gaps within a step, yields through those between steps, and then sleeps.
void ThreadPool::wait(const std::atomic<bool>& finished) {
  constexpr int kSpins = 512;
  constexpr double kSecondsBeforeSleep = 1e-3;
  const auto ready = [&] { return finished || claimed_ < opened_; };
  for (int i = 0; i < kSpins; ++i) {
    if (ready()) return;
    relax();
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
