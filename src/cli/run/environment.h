#pragma once

#include "telquel/options.h"

// The debugging variables of `telquel run`. Each is another spelling of a flag, and the flag wins.

namespace telquel::cli {

void add_environment_overrides(ModelOptions& options);
bool environment_asks_for_trace();

}  // namespace telquel::cli
