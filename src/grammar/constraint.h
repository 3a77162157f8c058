#pragma once

#include <span>

#include "telquel/types.h"

namespace telquel {

// Constrained decoding: restricts the tokens that one reply may have. A constraint sees each token of the
// reply exactly once, in order. Rejected draft tokens and pre-emption never reach it, so it never has to roll
// back. An exception from it ends that reply. Calls may come from different threads, but never at the same
// time.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Does the costly part of the next mask() in advance. The engine calls it on another thread, while the
  // model computes the logits, unless is_prepared() says that there is nothing to do.
  virtual void prepare() {}
  virtual bool is_prepared() const { return true; }

  // Sets the score of each token that may not come next to -infinity. `scores` covers the model's whole
  // vocabulary. Where the reply may end but need not, the EOS tokens stay unmasked.
  virtual void mask(std::span<float> scores) = 0;

  // Advances past the sampled token. It is not called for an EOS token that ends the reply.
  virtual void accept(TokenId id) = 0;

  // Whether no further token is allowed. The reply then ends at once, with FinishReason::kEndOfText.
  virtual bool complete() const = 0;
};

}  // namespace telquel
