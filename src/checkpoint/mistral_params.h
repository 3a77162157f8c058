#pragma once

#include "checkpoint/config.h"

namespace telquel {

// Mistral's own params.json, as the config.json of the same model.
Config read_mistral_params(const Path& path);

}  // namespace telquel
