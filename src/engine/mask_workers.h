#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "grammar/constraint.h"

namespace telquel {

// A reply's constraint, shared between the reply and the worker that may be preparing its next mask.
class MaskedReply {
 public:
  explicit MaskedReply(std::unique_ptr<Constraint> constraint) : constraint_(std::move(constraint)) {}

  // Only for use between a successful MaskWorkers::await() and the next MaskWorkers::begin().
  Constraint& constraint() const { return *constraint_; }

 private:
  friend class MaskWorkers;

  std::unique_ptr<Constraint> constraint_;
  // The workers' mutex guards these.
  bool is_pending_ = false;  // queued, or being prepared
  std::exception_ptr error_;
  double seconds_ = 0;  // that its masks have taken
  int64_t masks_ = 0;
};

// Prepares token masks on other threads, so that a costly schema holds up only its own reply.
//
// There are two lanes, each with a thread that starts when it is first needed. A reply whose masks have been
// slow on average moves to the second lane, where it is in the way of no ordinary schema. That lane's thread
// has a lower priority, so that the model keeps most of the processor.
class MaskWorkers {
 public:
  using Clock = std::chrono::steady_clock;

  // Waits for the masks that are being prepared, and drops those that are queued.
  ~MaskWorkers();

  // Starts on the reply's next mask, unless it is ready or under way.
  void begin(const std::shared_ptr<MaskedReply>& reply);

  // Returns whether the mask was ready by `deadline`. Throws what its preparation threw.
  bool await(const std::shared_ptr<MaskedReply>& reply, Clock::time_point deadline);

  // Returns when some mask has been finished since the last call, or at `deadline`.
  void await_any(Clock::time_point deadline);

 private:
  struct Lane {
    std::deque<std::weak_ptr<MaskedReply>> queue;  // a reply that has ended is skipped
    std::condition_variable has_work;
    std::thread thread;
  };

  void work(Lane& lane);

  std::mutex mutex_;
  std::condition_variable finished_;
  bool has_news_ = false;
  bool stopping_ = false;
  std::array<Lane, 2> lanes_;  // quick, and slow
};

}  // namespace telquel
