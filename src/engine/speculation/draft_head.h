#pragma once

#include <unordered_map>

#include "engine/speculation/neural_drafter.h"
#include "runtime/runtime.h"

namespace telquel {

// Drafts with the checkpoint's own multi-token prediction (MTP) head. From a token and the model's hidden
// state for the token before, the head guesses the next token and its own hidden state, so it can be run in a
// loop.
//
// The head has a KV cache of its own, but uses the model's page tables, so it needs no scheduler or prefix
// cache. A row of that cache belongs to the head's input token, and so depends on no later token. After each
// step of the model, the head computes its rows for the same batch. Only where a prompt resumes from the
// prefix cache is the hidden state of the token before unknown. That one row is made from zeros instead.
class DraftHead final : public NeuralDrafter {
 public:
  DraftHead(const ModelOptions& options, Runtime& runtime, const Sampler& sampler);

  // The head writes to the draft's own pages, which the scheduler has yet to give. So this only sets the
  // lengths of the drafts, and complete() chooses their tokens.
  void draft(std::span<Request* const> requests, std::span<const int64_t> lengths,
             double step_seconds) override;
  void complete(std::span<const Slice> slices, Batch& step) override;
  void observe(std::span<const Slice> slices, const Batch& step) override;
  void forget(const Request& request) override;

 private:
  // The model's hidden state for the last of a sequence's first `length` tokens.
  struct LastHidden {
    int64_t length = 0;
    std::vector<float> values;
  };
  // A draft that is being made.
  struct Unfinished {
    const Slice* slice;
    std::vector<TokenId> tokens;  // the request's, and then the draft so far
    std::vector<float> hidden;
  };

  int64_t room(const Request& request) const override;
  void draft_one_token(std::span<Unfinished> drafts, Batch& step);
  void run();

  Runtime& runtime_;
  const Program& head_;
  std::unordered_map<const Sequence*, LastHidden> last_hidden_;
  std::optional<double> step_seconds_;  // set if it is to draft in this step
  std::vector<PageCopy> page_copies_;   // those of this step, until the head's first run has made them
  Batch batch_;
  std::vector<float> inputs_;  // [row of batch_][hidden]
};

}  // namespace telquel
