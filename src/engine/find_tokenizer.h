#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/runtime.h"
#include "telquel/options.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// The tokenizer that `name` (a file, a folder or a hub name) holds. Throws if it holds none.
std::unique_ptr<Tokenizer> open_tokenizer(std::string_view name, const Reporter& reporter,
                                          bool force = false);

// Lists the folders in which a checkpoint's tokenizer may be, in order.
using FolderSearch = std::function<std::vector<Path>(const Checkpoint& checkpoint)>;

// The checkpoint's folder, its tokenizer/, and for nanoGPT the folder of the dataset that it names.
std::vector<Path> own_tokenizer_folders(const Checkpoint& checkpoint);

// The tokenizer that the options name, or else the first that `search` finds, or else null. Throws if it does
// not fit the model.
std::unique_ptr<Tokenizer> tokenizer_for(const Runtime& runtime, const ModelOptions& options,
                                         const FolderSearch& search = own_tokenizer_folders);

// The tokenizer of the model `name`, without downloading or reading its weights. Throws if it has none.
std::unique_ptr<Tokenizer> open_model_tokenizer(std::string_view name, const Reporter& reporter, bool force);

}  // namespace telquel
