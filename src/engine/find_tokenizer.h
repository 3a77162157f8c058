#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "telquel/options.h"
#include "text/tokenizer.h"

namespace telquel {

// The tokenizer that `name` (a file, a folder or a hub name) holds. Throws if it holds none.
std::unique_ptr<Tokenizer> open_tokenizer(std::string_view name, const Reporter& reporter);

// The one that the options name, or else the checkpoint's own, which may be elsewhere in its training run.
// Null if it has none.
std::unique_ptr<Tokenizer> tokenizer_for(const Checkpoint& checkpoint, const ModelOptions& options);

// That of the model `name`, whose weights are neither downloaded nor read. Throws if it has none.
std::unique_ptr<Tokenizer> open_model_tokenizer(std::string_view name, const Reporter& reporter);

// The folders that tokenizer_for() looks in, in order.
std::vector<Path> tokenizer_folders(const Checkpoint& checkpoint);

}  // namespace telquel
