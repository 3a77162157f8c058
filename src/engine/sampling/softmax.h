#pragma once

#include <span>

#include "telquel/model.h"

namespace telquel {

// Returns the highest score, or NaN if any score is NaN.
float highest_of(std::span<const float> scores);

// Replaces each score by e^((score - highest) / temperature), and returns the sum. Results below e^-40 become
// 0: even a million such tokens together have less probability than the random draw can resolve.
double exponentiate(std::span<float> scores, float highest, double temperature);

// Throws the error for logits that hold a NaN or have no finite maximum.
[[noreturn]] void fail_on_logits(int64_t position);

// The log-softmax of the logits at `position`, for `chosen` and for the likeliest `alternatives` tokens.
Logprobs logprobs_of(std::span<const float> logits, int64_t position, TokenId chosen, int64_t alternatives);

}  // namespace telquel
