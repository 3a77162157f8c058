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

  // The constraint may be used only after MaskWorkers::await() has returned true, and until the next call to
  // MaskWorkers.
  Constraint& constraint() const { return *constraint_; }

 private:
  friend class MaskWorkers;

  std::unique_ptr<Constraint> constraint_;
  // MaskWorkers::mutex_ guards the fields below.
  bool is_pending_ = false;  // the next mask is queued or being computed
  std::exception_ptr error_;
  double seconds_ = 0;  // total CPU time spent on this reply's masks
  int64_t masks_ = 0;

  bool is_slow() const;
};

// Computes the token masks of constrained decoding on other threads, so that a costly schema delays only its
// own reply.
//
// There are two lanes, each a queue with a low-priority thread that starts when it is first needed. A reply
// whose masks have been slow on average moves to the second lane, where it cannot delay ordinary schemas.
// While the model has other replies to compute, that lane sleeps most of the time to leave them the CPU.
class MaskWorkers {
 public:
  using Clock = std::chrono::steady_clock;

  // Waits for the masks that are being prepared, and drops those that are queued.
  ~MaskWorkers();

  // Starts computing the masks for a step's replies. An entry is null if its reply has no constraint.
  void begin_step(std::span<const std::shared_ptr<MaskedReply>> replies);

  // Returns whether the reply's mask was ready by `deadline`. A slow reply is not waited for while other
  // replies are running. Rethrows any error from computing the mask, which must end the reply.
  bool await(const std::shared_ptr<MaskedReply>& reply, Clock::time_point deadline);

  // Returns when some mask has been finished since the last call, or at `deadline`.
  void await_any(Clock::time_point deadline);

 private:
  struct Lane {
    // Ordered by due time, which is later for a reply with costlier masks. The pointer expires if the reply
    // ends.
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
  bool is_contended_ = false;  // the last step had a reply with cheap masks, or with none
  bool stopping_ = false;
  std::array<Lane, 2> lanes_;  // the quick lane, then the slow lane
};

}  // namespace telquel
