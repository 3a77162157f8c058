#pragma once

#include "checkpoint/config.h"

namespace telquel {

// Reads Mistral's own params.json, and converts it to the equivalent config.json.
Config read_mistral_params(const Path& path);

}  // namespace telquel
