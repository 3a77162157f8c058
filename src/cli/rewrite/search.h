#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "telquel/types.h"

// What `rewrite` looks for before it loads a model.
namespace telquel::cli {

// The training script, which is only ever read as text. Throws if one is given and is not there.
std::optional<Path> find_architecture_script(const std::optional<std::string>& given);

// The script's CONTROL_TOKENS, or else the usual ones.
std::vector<std::string> control_token_names(const std::optional<Path>& script);

// A checkpoint's folder or a weights file. Says on standard error where it came from or, before it throws,
// what was inspected. With `may_download`, a name that is nowhere on disk may be one on the hub.
Path find_model(const std::string& model, bool may_download, const std::optional<Path>& script,
                const Reporter& reporter);

}  // namespace telquel::cli
