#pragma once

#include <initializer_list>

#include "checkpoint/checkpoint.h"

// Keys of config.json that transformers acts on outside any one model's own code.
namespace telquel {

// Records a doubt, which refuses the model unless it is forced, for each such key that is set to change the
// computation. No architecture here implements them.
void doubt_common_keys(Checkpoint& checkpoint);

// Llama and GPT-2 have no window. If a config has a sliding_window all the same, transformers attends to all
// of a prompt, but then keeps only the window in its cache. The two readings agree within the window, so
// this returns `context` shortened to that.
int64_t within_stray_window(const Checkpoint& checkpoint, int64_t context, const Reporter& reporter);

// If there is no config file, records a doubt for each of these keys that the user has not set. Their values
// differ between models, and cannot be told from the tensors.
void doubt_guesses(Checkpoint& checkpoint, std::initializer_list<std::string_view> keys);

}  // namespace telquel
