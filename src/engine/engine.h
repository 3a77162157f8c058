#pragma once

#include <memory>

#include "base/fair_mutex.h"
#include "engine/request.h"
#include "engine/speculation/speculator.h"
#include "runtime/runtime.h"

namespace telquel {

// Runs requests on a loaded model. It has no thread of its own: whoever waits for a token runs the steps,
// and each step advances every request.
class Engine {
 public:
  Engine(std::string_view name, const ModelOptions& options);

  const ModelTraits& traits() const { return traits_; }

  // Dropping the request cancels it. The engine must outlive it.
  std::shared_ptr<Request> submit(std::span<const TokenId> prompt, GenerateOptions options);
  std::optional<Token> next(Request& request);

  // For diagnostics, with no other thread in the engine.
  Runtime& runtime() { return runtime_; }
  double sampling_seconds() const { return sampling_seconds_; }

 private:
  void discard(std::unique_ptr<Request> request);
  void remove(Request& request);
  void step();
  void deliver(const Slice& slice, Request& request);
  void deliver_taps(const Slice& slice, int64_t rows, Request& request);
  void deliver_logits(int64_t output, Request& request);

  Runtime runtime_;
  std::unique_ptr<Tokenizer> tokenizer_;
  ModelTraits traits_;
  Sampler sampler_;
  std::unique_ptr<Scheduler> scheduler_;
  std::unique_ptr<Speculator> speculator_;  // null if speculation is off
  Batch batch_;
  double sampling_seconds_ = 0;
  FairMutex mutex_;
};

// The tokenizer that `name` (a file, a folder or a hub name) holds. Throws if it holds none.
std::unique_ptr<Tokenizer> open_tokenizer(std::string_view name, const Reporter& reporter);
// The one that the options name, or else the checkpoint's own. Null if it has none.
std::unique_ptr<Tokenizer> tokenizer_for(const Checkpoint& checkpoint, const ModelOptions& options);

}  // namespace telquel
