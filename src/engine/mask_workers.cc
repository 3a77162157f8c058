#include "engine/mask_workers.h"

#include <algorithm>
#include <ctime>
#include <system_error>
#include <utility>

#include "base/os/process.h"

namespace telquel {
namespace {

constexpr double kSlowMaskSeconds = 0.001;
constexpr double kRestPerSlowMask = 5;   // the slow lane sleeps this many times a mask's CPU time
constexpr double kDelayPerSecond = 100;  // a queued mask is due after this many times its reply's mean cost
constexpr int kNiceness = 7;  // gets about a sixth of a core that it shares with a busy compute thread

// CPU time rather than wall time, which would include the time spent waiting for a core.
double thread_cpu_seconds() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
}

}  // namespace

bool MaskedReply::is_slow() const { return seconds_ > kSlowMaskSeconds * static_cast<double>(masks_); }

MaskWorkers::~MaskWorkers() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  for (Lane& lane : lanes_) {
    lane.has_work.notify_one();
    if (lane.thread.joinable()) lane.thread.join();
  }
}

void MaskWorkers::begin_step(std::span<const std::shared_ptr<MaskedReply>> replies) {
  const std::lock_guard lock(mutex_);
  set_contended(!std::ranges::all_of(replies, [](const auto& reply) { return reply && reply->is_slow(); }));
  for (const std::shared_ptr<MaskedReply>& reply : replies) {
    if (reply) begin(reply);
  }
}

void MaskWorkers::set_contended(bool is_contended) {
  if (std::exchange(is_contended_, is_contended) && !is_contended) lanes_[1].has_work.notify_one();
}

// Queues the reply's next mask, unless it is ready or under way.
void MaskWorkers::begin(const std::shared_ptr<MaskedReply>& reply) {
  if (reply->is_pending_ || reply->error_ || reply->constraint_->is_prepared()) return;
  const bool is_slow = reply->is_slow();
  Lane& lane = lanes_[is_slow ? 1 : 0];
  try {
    if (!lane.thread.joinable()) lane.thread = std::thread([this, &lane, is_slow] { work(lane, is_slow); });
  } catch (const std::system_error&) {
    return;  // the stepping thread then computes the mask itself
  }
  const std::chrono::duration<double> delay(kDelayPerSecond * reply->seconds_ /
                                            static_cast<double>(reply->masks_ + 1));
  lane.queue.emplace(Clock::now() + std::chrono::duration_cast<Clock::duration>(delay), reply);
  reply->is_pending_ = true;
  lane.has_work.notify_one();
}

bool MaskWorkers::await(const std::shared_ptr<MaskedReply>& reply, Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  begin(reply);
  const auto is_ready = [&] { return !reply->is_pending_; };
  // Do not wait once the deadline has passed: even an expired timed wait sleeps for the OS's timer slack.
  const bool may_wait = Clock::now() < deadline && !(is_contended_ && reply->is_slow());
  if (may_wait ? !finished_.wait_until(lock, deadline, is_ready) : !is_ready()) return false;
  if (reply->error_) std::rethrow_exception(std::exchange(reply->error_, nullptr));
  return true;
}

void MaskWorkers::await_any(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  set_contended(false);
  finished_.wait_until(lock, deadline, [&] { return std::exchange(has_news_, false); });
}

void MaskWorkers::work(Lane& lane, bool is_slow) {
  lower_thread_priority(kNiceness);
  std::unique_lock lock(mutex_);
  while (true) {
    lane.has_work.wait(lock, [&] { return stopping_ || !lane.queue.empty(); });
    if (stopping_) return;
    const std::shared_ptr<MaskedReply> reply = lane.queue.begin()->second.lock();
    lane.queue.erase(lane.queue.begin());
    if (!reply) continue;

    lock.unlock();
    const double start = thread_cpu_seconds();
    std::exception_ptr error;
    try {
      reply->constraint_->prepare();
    } catch (...) {
      error = std::current_exception();
    }
    const double seconds = thread_cpu_seconds() - start;
    lock.lock();

    reply->seconds_ += seconds;
    ++reply->masks_;
    reply->error_ = std::move(error);
    reply->is_pending_ = false;
    has_news_ = true;
    finished_.notify_all();
    if (!is_slow) continue;
    const std::chrono::duration<double> rest(kRestPerSlowMask * seconds);
    lane.has_work.wait_for(lock, rest, [&] { return stopping_ || !is_contended_; });
  }
}

}  // namespace telquel
