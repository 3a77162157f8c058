#pragma once

#include <string_view>

#include "base/os/file.h"

namespace telquel::hub {

// Whether a snapshot that lacks the small file `name` would silently give other token ids for a text or a
// chat than transformers gives with the whole repository.
bool absence_changes_tokens(std::string_view name, const Path& snapshot);

// Whether the lack of the file would silently change the logits, or how tokens are sampled from them.
bool absence_changes_model(std::string_view name, const Path& snapshot);

}  // namespace telquel::hub
