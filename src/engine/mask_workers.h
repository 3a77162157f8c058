#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include "grammar/constraint.h"

namespace telquel {

// A reply's constraint, shared between the reply and the worker that may be preparing its next mask.
class MaskedReply {
 public:
  explicit MaskedReply(std::unique_ptr<Constraint> constraint) : constraint_(std::move(constraint)) {}

  // Only for use between a successful MaskWorkers::await() and the next call of MaskWorkers.
  Constraint& constraint() const { return *constraint_; }

 private:
  friend class MaskWorkers;

  std::unique_ptr<Constraint> constraint_;
  // The workers' mutex guards these.
  bool is_pending_ = false;  // queued, or being prepared
  std::exception_ptr error_;
  double seconds_ = 0;  // that its masks have taken
  int64_t masks_ = 0;

  bool is_slow() const;
};

// Prepares token masks on other threads, so that a costly schema holds up only its own reply.
//
// There are two lanes, each with a thread of low priority that starts when it is first needed. A reply whose
// masks have been slow on average moves to the second lane, where it is in the way of no ordinary schema.
// While the model has other replies to compute, that lane rests for most of the time and leaves them the
// processor.
class MaskWorkers {
 public:
  using Clock = std::chrono::steady_clock;

  // Waits for the masks that are being prepared, and drops those that are queued.
  ~MaskWorkers();

  // Tells of a step's replies, with null for each that has no constraint, and starts on their masks.
  void begin_step(std::span<const std::shared_ptr<MaskedReply>> replies);

  // Returns whether the mask was ready by `deadline`; beside other replies, a slow one is not waited for.
  // Throws what its preparation threw.
  bool await(const std::shared_ptr<MaskedReply>& reply, Clock::time_point deadline);

  // Returns when some mask has been finished since the last call, or at `deadline`.
  void await_any(Clock::time_point deadline);

 private:
  struct Lane {
    // By when each is due, which is later the costlier its masks are. A reply that has ended is skipped.
    std::multimap<Clock::time_point, std::weak_ptr<MaskedReply>> queue;
    std::condition_variable has_work;
    std::thread thread;
  };

  void begin(const std::shared_ptr<MaskedReply>& reply);
  void set_contended(bool is_contended);
  void work(Lane& lane, bool is_slow);

  std::mutex mutex_;
  std::condition_variable finished_;
  bool has_news_ = false;
  bool is_contended_ = false;  // the last step had a reply that is not slow
  bool stopping_ = false;
  std::array<Lane, 2> lanes_;  // quick, and slow
};

}  // namespace telquel
