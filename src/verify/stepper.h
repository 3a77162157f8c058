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
  // `rewrite` marks the values to keep. No sequence will be longer than `length`, or the model's context.
  Stepper(std::string_view model, const ModelOptions& options, int64_t length, int copies,
          const std::function<void(Program&)>& rewrite);

  const Runtime& runtime() const { return runtime_; }
  const Program& program() const { return runtime_.program(); }

  // Throws unless the model can take these tokens. `origin` names where they are from.
  void check(std::span<const TokenId> ids, std::string_view origin) const;

  // The prefix of `ids` that fits in one step. The more values are kept, the fewer tokens fit.
  std::span<const TokenId> chunk_of(std::span<const TokenId> ids) const;

  // Appends a chunk to each copy. Each of `inputs` has the rows of one copy after those of another.
  void step(std::span<const TokenId> chunk, std::span<const std::vector<float>> inputs = {});
  void restart();

  // A kept value, at a position of the last chunk.
  std::span<const float> read(ValueId value, int64_t position, int copy = 0) const;
  // The logits at the last chunk's last position. They are available even if the logits are not kept.
  std::span<const float> last_logits() const { return executable_->read(program().logits, 0); }

 private:
  Runtime runtime_;
  Executable* executable_ = nullptr;
  std::vector<SequenceState> copies_;
  std::vector<TokenId> text_;  // so far
  Batch batch_;
};

}  // namespace telquel::verify
