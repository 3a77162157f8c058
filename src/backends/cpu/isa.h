#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/kernels.h"

namespace telquel::cpu {

struct Build {
  std::string_view isa;  // as options spell it; two builds may share one
  const KernelTable* kernels;
};

// The builds of the kernels that this processor can run, best first.
std::vector<Build> usable_builds();

// The best build for `isa`, or of all for "auto". Throws if this processor has none.
const KernelTable& choose_kernels(std::string_view isa);

}  // namespace telquel::cpu
