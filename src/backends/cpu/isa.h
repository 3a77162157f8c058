#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/kernels.h"

namespace telquel::cpu {

struct Build {
  std::string_view isa;  // the name that options use; several builds may share it
  const KernelTable* kernels;
};

// The builds of the kernels that this processor can run, best first. AMX is opt-in, and is not listed.
std::vector<Build> usable_builds();

// Returns the best kernels for `isa`, or the first usable build for "auto". Throws if this CPU cannot run
// `isa`.
const KernelTable& choose_kernels(std::string_view isa);

}  // namespace telquel::cpu
