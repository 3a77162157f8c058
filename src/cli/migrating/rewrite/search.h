#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/os/file.h"
#include "checkpoint/checkpoint.h"
#include "telquel/options.h"
#include "tokenizer/tokenizer.h"

// These functions find the files that `telquel rewrite` needs before it loads a model.
namespace telquel::cli {

// Finds the model's Python training script, which is only read as text and never run. Throws if `given` names
// a file that does not exist.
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

// Returns the folders to search for a checkpoint's tokenizer, in order: the checkpoint's own, and then a
// byte-tokenizer folder under the program's folder, the working folder and the folders above the checkpoint.
std::vector<Path> project_tokenizer_folders(const Checkpoint& checkpoint);

}  // namespace telquel::cli
