#pragma once

#include <functional>
#include <span>

#include "runtime/runtime.h"

namespace telquel::verify {

// Told how many tokens are done, from 0 on.
using Progress = std::function<void(int64_t done, int64_t total)>;

// Runs given tokens through a model, a chunk at a time, with no scheduler. Several copies of the sequence may
// advance together. Constructing one reads headers alone, and the first step reads the weights.
class Stepper {
 public:
  // `rewrite` marks the values to keep. No sequence will be longer than `length`, or the model's context.
  Stepper(std::string_view model, const ModelOptions& options, int64_t length, int copies,
          const std::function<void(Program&)>& rewrite);

  const Runtime& runtime() const { return runtime_; }
  const Program& program() const { return runtime_.program(); }

  // Throws unless the model can take these tokens. `origin` names where they are from.
  void check(std::span<const TokenId> ids, std::string_view origin) const;

  // The start of `ids` that one step takes. Fewer fit the more values are kept.
  std::span<const TokenId> chunk_of(std::span<const TokenId> ids) const;

  // Appends a chunk to each copy. Each of `inputs` has the rows of one copy after those of another.
  void step(std::span<const TokenId> chunk, std::span<const std::vector<float>> inputs = {});
  void restart();

  // A kept value, at a position of the last chunk.
  std::span<const float> read(ValueId value, int64_t position, int copy = 0) const;
  // The logits at its last position, which need not be kept.
  std::span<const float> last_logits() const { return executable_->read(program().logits, 0); }

 private:
  Runtime runtime_;
  Executable* executable_ = nullptr;
  std::vector<SequenceState> copies_;
  Batch batch_;
};

}  // namespace telquel::verify
