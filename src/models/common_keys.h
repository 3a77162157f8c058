#pragma once

#include <initializer_list>

#include "checkpoint/checkpoint.h"

// Keys of config.json that transformers acts on outside any one model's own code.
namespace telquel {

// Doubts those that are set to change the computation, which no architecture here follows.
void doubt_common_keys(Checkpoint& checkpoint);

// Llama and GPT-2 have no window. If a config has a sliding_window all the same, transformers attends to all
// of a prompt, but then keeps only the window in its cache. The two readings agree within the window, so
// this returns `context` shortened to that.
int64_t within_stray_window(const Checkpoint& checkpoint, int64_t context, const Reporter& reporter);

// With no config file, doubts each of these keys that has not been set. They differ between models, and the
// tensors do not tell them.
void doubt_guesses(Checkpoint& checkpoint, std::initializer_list<std::string_view> keys);

}  // namespace telquel
