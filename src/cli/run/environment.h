#pragma once

#include "telquel/options.h"

// The debugging variables of `telquel run`. Each is another spelling of a flag, and the flag wins.

namespace telquel::cli {

void add_environment_overrides(ModelOptions& options);
// Where the devices are left to "auto", the variable DEVICE and --single-gpu narrow that down.
void choose_older_devices(ModelOptions& options, bool single_gpu);
bool environment_asks_for_trace();

}  // namespace telquel::cli
