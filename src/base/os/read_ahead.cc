#include "base/os/read_ahead.h"

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "base/os/interrupt.h"
#include "base/os/memory.h"

namespace telquel {

ReadAhead::ReadAhead() {
  constexpr int kThreads = 4;
  const TerminalSignalsBlocked for_new_threads;
  try {
    for (int i = 0; i < kThreads; ++i)
      threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  } catch (const std::system_error& error) {
    fail(ErrorCode::kOutOfMemory, "cannot start the threads that read ahead: {}", error.what());
  }
}

void ReadAhead::request(std::span<const std::byte> bytes) {
  constexpr size_t kPiece = 8 << 20;
  const std::lock_guard lock(mutex_);
  for (size_t at = 0; at < bytes.size(); at += kPiece)
    queue_.push_back(bytes.subspan(at, std::min(kPiece, bytes.size() - at)));
  changed_.notify_all();
}

void ReadAhead::wait_until_idle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return queue_.empty() && reading_ == 0; });
}

void ReadAhead::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    const std::span<const std::byte> piece = queue_.front();
    queue_.pop_front();
    ++reading_;
    lock.unlock();
    fetch_file_pages(piece);
    lock.lock();
    if (--reading_ == 0) changed_.notify_all();
  }
}

}  // namespace telquel
