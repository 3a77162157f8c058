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

// The script's CONTROL_TOKENS, or else the usual ones. If the script has a list that cannot be read, those
// stand in only for a tokenizer that has no other control tokens.
std::vector<std::string> control_token_names(const std::optional<Path>& script, const Tokenizer& tokenizer,
                                             const ModelOptions& options);

// A checkpoint's folder or a weights file. Says on standard error where it came from or, before it throws,
// what was inspected. With `may_download`, a name that is nowhere on disk may be one on the hub.
Path find_model(const std::string& model, bool may_download, const std::optional<Path>& script,
                const ModelOptions& options);

// Where the script looks for a checkpoint's tokenizer, in order: in its own folders, and then for a
// byte-tokenizer under the program's folder, the working folder and the folders above the checkpoint.
std::vector<Path> project_tokenizer_folders(const Checkpoint& checkpoint);

}  // namespace telquel::cli
