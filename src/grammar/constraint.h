#pragma once

#include <span>

#include "telquel/types.h"

namespace telquel {

// Constrained decoding: limits the tokens that one reply may have. It sees each token of the reply exactly
// once, in order. Rejected drafts and pre-emption never reach it, so it never has to roll back. Whatever it
// throws ends that reply. Calls may come from different threads, but never at the same time.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Does the costly part of the next mask() in advance. The engine calls it on another thread, while the
  // model computes the logits, unless is_prepared() says that there is nothing to do.
  virtual void prepare() {}
  virtual bool is_prepared() const { return true; }

  // Sets the score of each token that may not come next to -infinity. There is a score for every row of the
  // model's vocabulary. Where the reply may end but need not, it leaves the end-of-text tokens alone.
  virtual void mask(std::span<float> scores) = 0;

  // Advances past the token that was chosen. It is not called for a token that ends the text.
  virtual void accept(TokenId id) = 0;

  // Whether nothing can follow. The reply then ends at once, as FinishReason::kEndOfText.
  virtual bool complete() const = 0;
};

}  // namespace telquel
