#pragma once

#include <functional>
#include <span>

#include "runtime/runtime.h"

namespace telquel::verify {

// Receives the number of tokens done so far, starting at 0.
using Progress = std::function<void(int64_t done, int64_t total)>;

// Runs given tokens through a model, a chunk at a time, with no scheduler. Several copies of the sequence may
// advance together. The constructor reads only the checkpoint's headers, and the first step loads the
// weights.
class Stepper {
 public:
  // `rewrite` may edit the compute graph, for example to mark the activations that read() will be asked for.
  // No sequence may be longer than `length` or the model's context.
  Stepper(std::string_view model, const ModelOptions& options, int64_t length, int copies,
          const std::function<void(Program&)>& rewrite);

  const Runtime& runtime() const { return runtime_; }
  const Program& program() const { return runtime_.program(); }

  // Throws unless the model can take these tokens. `origin` names their source in the error message.
  void check(std::span<const TokenId> ids, std::string_view origin) const;

  // The prefix of `ids` that fits in one step. The more activations are kept for read(), the fewer tokens
  // fit.
  std::span<const TokenId> chunk_of(std::span<const TokenId> ids) const;

  // Runs the next chunk of tokens on every copy of the sequence. `inputs` holds the data for the graph's
  // Input ops; each entry has all the rows of copy 0, then those of copy 1, and so on.
  void step(std::span<const TokenId> chunk, std::span<const std::vector<float>> inputs = {});
  void restart();

  // Reads an activation that was marked as kept, at a position within the last chunk.
  std::span<const float> read(ValueId value, int64_t position, int copy = 0) const;
  // The logits at the last chunk's last position. They are available even if the logits were not marked as
  // kept.
  std::span<const float> last_logits() const { return executable_->read(program().logits, 0); }

 private:
  Runtime runtime_;
  Executable* executable_ = nullptr;
  std::vector<SequenceState> copies_;
  std::vector<TokenId> text_;  // so far
  Batch batch_;
};

}  // namespace telquel::verify
