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

// What a request has produced since the last RequestHandle::wait(), in the order in which it happened.
struct Update {
  struct PromptRead {
    int64_t cached_tokens = 0;
    std::vector<Logprobs> logprobs;  // if requested, for each prompt token but the first
  };
  struct Finish {
    FinishReason reason = FinishReason::kNotFinished;  // stays kNotFinished after an error
    std::string stop_string;                           // the stop string that ended the reply, if any
    std::exception_ptr error;
  };

  std::optional<PromptRead> prompt;  // set in one update only, or never if the request ends first
  std::vector<OutputToken> tokens;
  std::optional<Finish> finish;  // set only in the last update

  bool empty() const { return !prompt && tokens.empty() && !finish; }
};

// A request that a Driver runs. Any thread may use it, and it may outlive the driver. Its output is buffered
// here until it is read. Destroying it cancels the request.
class RequestHandle {
 public:
  RequestHandle(const RequestHandle&) = delete;
  RequestHandle& operator=(const RequestHandle&) = delete;
  ~RequestHandle() { cancel(); }

  // Blocks until the request has new output or `patience` has passed. On a timeout the update is empty.
  Update wait(std::chrono::milliseconds patience);

  // Cancels the request without blocking. Later steps skip it, and its finish reason is kCancelled.
  void cancel();

 private:
  friend class Driver;
  struct Mailbox;
  explicit RequestHandle(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}

  std::shared_ptr<Mailbox> mailbox_;
};

// Identifies the client behind a request, when several clients share the engine.
struct Requester {
  std::string cache_scope;          // see CacheOrigin
  bool is_extra = false;            // true for each choice after the first, when a client asks for several
  std::function<void()> on_finish;  // runs on the stepping thread, before wait() can return the finish
};

// Runs an engine's steps on a background thread (the stepping thread), so that callers never block on a step.
// All methods are thread-safe.
class Driver {
 public:
  // The engine must outlive the driver, and take no requests from elsewhere.
  explicit Driver(Engine& engine);
  // Cancels the remaining requests, and waits for the step in progress.
  ~Driver();

  // Throws at once if the request is not valid. The callbacks of `options` run on the stepping thread.
  std::unique_ptr<RequestHandle> submit(std::span<const TokenId> prompt, GenerateOptions options,
                                        std::unique_ptr<Constraint> constraint = nullptr,
                                        std::optional<ChatReading> chat = std::nullopt,
                                        Requester requester = {});

  // The counters as of the last step, except that `waiting` includes requests submitted since. They are
  // updated before a request's finish is delivered.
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
  std::vector<Active> active_;  // used only by the stepping thread

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Arrival> arrivals_;
  int64_t unfinished_ = 0;
  bool stopping_ = false;
  EngineCounters counters_;

  std::thread thread_;
};

}  // namespace telquel
