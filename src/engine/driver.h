#pragma once

#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "engine/engine.h"

namespace telquel {

// What a job has produced since it was last asked, in the order in which it happened.
struct Update {
  struct PromptRead {
    int64_t cached_tokens = 0;
    std::vector<Logprobs> logprobs;  // if they were asked for: of each of its tokens but the first
  };
  struct Finish {
    FinishReason reason = FinishReason::kNotFinished;  // which it stays after an error
    std::string stop_string;                           // the one that ended the reply
    std::exception_ptr error;
  };

  std::optional<PromptRead> prompt;  // comes once, unless the job fails or is cancelled before
  std::vector<OutputToken> tokens;
  std::optional<Finish> finish;  // comes once, and last

  bool empty() const { return !prompt && tokens.empty() && !finish; }
};

// A request that a Driver runs. Any thread may use it, and it may outlive the driver. Its output waits here
// for as long as the reader likes. Destroying it cancels the request.
class RequestHandle {
 public:
  RequestHandle(const RequestHandle&) = delete;
  RequestHandle& operator=(const RequestHandle&) = delete;
  ~RequestHandle() { cancel(); }

  // Waits until the update is not empty, or the time is up.
  Update wait(std::chrono::milliseconds patience);

  // Never waits. No step that begins later computes the request, and its finish says kCancelled.
  void cancel();

 private:
  friend class Driver;
  struct Mailbox;
  explicit RequestHandle(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}

  std::shared_ptr<Mailbox> mailbox_;
};

// Who a request is for, when several clients share the engine.
struct Requester {
  std::string cache_scope;          // see CacheOrigin
  bool is_extra = false;            // it is not the first of the replies that the client asked for at once
  std::function<void()> on_finish;  // runs on the stepping thread, before the handle can tell of the end
};

// Steps an engine on a thread of its own, for callers that must not wait for a step. Any thread may use it.
class Driver {
 public:
  // The engine must outlive the driver, and take no requests from elsewhere.
  explicit Driver(Engine& engine);
  // Cancels the jobs that are left, and waits for the step in progress.
  ~Driver();

  // Throws at once if the request is not valid. The callbacks of `options` run on the stepping thread.
  std::unique_ptr<RequestHandle> submit(std::span<const TokenId> prompt, GenerateOptions options,
                                        std::unique_ptr<Constraint> constraint = nullptr,
                                        std::optional<ChatReading> chat = std::nullopt,
                                        Requester requester = {});

  // As of the last step, but `waiting` counts the jobs submitted since. A job's finish comes after the
  // counters that reflect it.
  EngineCounters counters() const;

 private:
  struct Arrival {
    std::unique_ptr<Request> request;
    std::shared_ptr<RequestHandle::Mailbox> mailbox;
  };
  struct Active {
    std::shared_ptr<Request> request;
    std::shared_ptr<RequestHandle::Mailbox> mailbox;
    bool prompt_reported = false;
  };

  void run();
  bool collect_arrivals();
  void report();
  static Update news_of(Active& job);

  Engine& engine_;
  std::vector<Active> active_;  // the stepping thread's own

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Arrival> arrivals_;
  int64_t unfinished_ = 0;
  bool stopping_ = false;
  EngineCounters counters_;

  std::thread thread_;
};

}  // namespace telquel
