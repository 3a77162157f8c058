#pragma once

#include <string_view>

#include "base/os/file.h"

namespace telquel::hub {

// Whether the absence of the file `name` from a cached snapshot would silently change how a text or a chat is
// tokenized, compared with transformers on the complete repository.
bool absence_changes_tokens(std::string_view name, const Path& snapshot);

// Whether the lack of the file would silently change the logits, or how tokens are sampled from them.
bool absence_changes_model(std::string_view name, const Path& snapshot);

}  // namespace telquel::hub
