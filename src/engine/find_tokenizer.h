#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/runtime.h"
#include "telquel/options.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Loads the tokenizer from `name`, which is a file, a folder or a Hub repository. Throws if there is none.
std::unique_ptr<Tokenizer> open_tokenizer(std::string_view name, const Reporter& reporter,
                                          bool force = false);

// Lists the folders in which a checkpoint's tokenizer may be, in order.
using FolderSearch = std::function<std::vector<Path>(const Checkpoint& checkpoint)>;

// Returns the default folders to search: the checkpoint's folder, its tokenizer/ subfolder, and for nanoGPT
// the folder of the dataset that the checkpoint names.
std::vector<Path> own_tokenizer_folders(const Checkpoint& checkpoint);

// Returns the tokenizer that the options name, or else the one in a GGUF file or the first in the folders
// that `search` lists, or else null. Throws if the tokenizer does not match the model's vocabulary.
std::unique_ptr<Tokenizer> tokenizer_for(const Runtime& runtime, const ModelOptions& options,
                                         const FolderSearch& search = own_tokenizer_folders);

// The tokenizer of the model `name`, without downloading or reading its weights. Throws if it has none.
// Of the options, only `reporter`, `force` and `overrides` apply, and those must name keys of a GGUF
// tokenizer.
std::unique_ptr<Tokenizer> open_model_tokenizer(std::string_view name, const ModelOptions& options);

}  // namespace telquel
