#pragma once

#include <span>

#include "engine/sampling/sampling.h"

// The masks, biases and penalties that come before the choice of a token, in the order of transformers'
// logits processors. A draft model may have a smaller vocabulary than the target model, so ids beyond the end
// of `scores` are skipped.
namespace telquel {

// Applies every processor except token forcing to the logits of the token after `history`. The cost grows
// with the number of distinct tokens in `history`, and with the tokens that Sampling::follow() has not yet
// seen, but not with the length of `history`.
void process_logits(std::span<float> scores, std::span<const TokenId> history, const Sampling& sampling);

// Returns the ids that forced_bos_token_id or forced_eos_token_id allows after `length` tokens. The result is
// usually empty, which means that nothing is forced.
std::span<const TokenId> forced_tokens(int64_t length, const Sampling& sampling);

// Gives the forced tokens equal scores, and bans the rest. With `keeps_bans`, a forced token that is already
// banned stays banned, and if all of them are, the scores are left unchanged.
void force_tokens(std::span<float> scores, std::span<const TokenId> forced, bool keeps_bans);

}  // namespace telquel
