#include "engine/mask_workers.h"

#include <utility>

#include "base/os/process.h"
#include "base/stopwatch.h"

namespace telquel {
namespace {

constexpr double kSlowMaskSeconds = 0.002;
// Against a busy thread of the model, this niceness gets about a sixth of a core.
constexpr int kSlowLaneNiceness = 7;

}  // namespace

MaskWorkers::~MaskWorkers() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  for (Lane& lane : lanes_) {
    lane.has_work.notify_one();
    if (lane.thread.joinable()) lane.thread.join();
  }
}

void MaskWorkers::begin(const std::shared_ptr<MaskedReply>& reply) {
  const std::lock_guard lock(mutex_);
  if (reply->is_pending_ || reply->error_ || reply->constraint_->is_prepared()) return;
  const bool is_slow = reply->seconds_ > kSlowMaskSeconds * static_cast<double>(reply->masks_);
  Lane& lane = lanes_[is_slow ? 1 : 0];
  if (!lane.thread.joinable()) {
    lane.thread = std::thread([this, &lane, is_slow] {
      if (is_slow) lower_thread_priority(kSlowLaneNiceness);
      work(lane);
    });
  }
  lane.queue.push_back(reply);
  reply->is_pending_ = true;
  lane.has_work.notify_one();
}

bool MaskWorkers::await(const std::shared_ptr<MaskedReply>& reply, Clock::time_point deadline) {
  begin(reply);
  std::unique_lock lock(mutex_);
  const auto is_ready = [&] { return !reply->is_pending_; };
  // Even a wait whose deadline has passed sleeps for the timer's slack.
  if (!is_ready() && (Clock::now() >= deadline || !finished_.wait_until(lock, deadline, is_ready)))
    return false;
  if (reply->error_) std::rethrow_exception(reply->error_);
  return true;
}

void MaskWorkers::await_any(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  finished_.wait_until(lock, deadline, [&] { return std::exchange(has_news_, false); });
}

void MaskWorkers::work(Lane& lane) {
  std::unique_lock lock(mutex_);
  while (true) {
    lane.has_work.wait(lock, [&] { return stopping_ || !lane.queue.empty(); });
    if (stopping_) return;
    const std::shared_ptr<MaskedReply> reply = lane.queue.front().lock();
    lane.queue.pop_front();
    if (!reply) continue;

    lock.unlock();
    const Stopwatch clock;
    std::exception_ptr error;
    try {
      reply->constraint_->prepare();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();

    reply->seconds_ += clock.seconds();
    ++reply->masks_;
    reply->error_ = std::move(error);
    reply->is_pending_ = false;
    has_news_ = true;
    finished_.notify_all();
  }
}

}  // namespace telquel
