#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/os/file.h"
#include "checkpoint/checkpoint.h"
#include "telquel/options.h"
#include "tokenizer/tokenizer.h"

// What `rewrite` looks for before it loads a model.
namespace telquel::cli {

// The training script, which is only ever read as text. Throws if one is given and is not there.
std::optional<Path> find_architecture_script(const std::optional<std::string>& given);

// The CONTROL_TOKENS list of the training script, or else a default list. If the script has a list that
// cannot be parsed, the default is used only when the tokenizer has no other control tokens.
std::vector<std::string> control_token_names(const std::optional<Path>& script, const Tokenizer& tokenizer,
                                             const ModelOptions& options);

// Finds a checkpoint's folder or a weights file, and prints where it was found on standard error. If there is
// none, it prints what it searched and throws. With `may_download`, a name that is not on disk is tried on
// the hub.
Path find_model(const std::string& model, bool may_download, const std::optional<Path>& script,
                const ModelOptions& options);

// Where the script looks for a checkpoint's tokenizer, in order: in its own folders, and then for a
// byte-tokenizer under the program's folder, the working folder and the folders above the checkpoint.
std::vector<Path> project_tokenizer_folders(const Checkpoint& checkpoint);

}  // namespace telquel::cli
