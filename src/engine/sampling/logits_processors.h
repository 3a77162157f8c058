#pragma once

#include <span>

#include "engine/sampling/sampling.h"

// The masks, biases and penalties that come before the choice of a token, in the order of transformers'
// logits processors. A draft model may have fewer scores than the model has ids, so ids past them are
// skipped.
namespace telquel {

// Applies every processor except token forcing to the logits of the token after `history`. The cost grows
// with the number of distinct tokens in `history`, and with the tokens that Sampling::follow() has not yet
// seen, but not with its length.
void process_logits(std::span<float> scores, std::span<const TokenId> history, const Sampling& sampling);

// The tokens of which one must follow a history of this length; usually none.
std::span<const TokenId> forced_tokens(int64_t length, const Sampling& sampling);

// Gives the forced tokens equal scores, and bans the rest. With `keeps_bans`, one that is already banned
// stays so, and if they all are, nothing changes.
void force_tokens(std::span<float> scores, std::span<const TokenId> forced, bool keeps_bans);

}  // namespace telquel
