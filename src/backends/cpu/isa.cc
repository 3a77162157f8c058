#include "backends/cpu/isa.h"

#include "base/error.h"
#include "base/os/machine.h"

namespace telquel::cpu {

std::vector<Build> usable_builds() {
  std::vector<Build> builds;
#ifdef TELQUEL_PORTABLE_ONLY
  // No other kernels are compiled.
#elif defined(__x86_64__)
  const CpuFeatures features = cpu_features();
#ifndef TELQUEL_BASELINE_ONLY
  if (features.avx512_bf16) builds.push_back({"avx512", &avx512_bf16_kernels()});
  if (features.avx512_vnni) builds.push_back({"avx512", &avx512_vnni_kernels()});
  if (features.avx512) builds.push_back({"avx512", &avx512_kernels()});
  if (features.avx2_vnni) builds.push_back({"avx2", &avx2_vnni_kernels()});
  if (features.zen) builds.push_back({"avx2", &avx2_zen_kernels()});
#endif
  if (features.avx2) builds.push_back({"avx2", &avx2_kernels()});
#elif defined(__aarch64__)
#ifndef TELQUEL_BASELINE_ONLY
  const CpuFeatures features = cpu_features();
  if (features.neon_bf16) builds.push_back({"neon", &neon_bf16_kernels()});
  if (features.neon_i8mm) builds.push_back({"neon", &neon_i8mm_kernels()});
  if (features.neon_dotprod) builds.push_back({"neon", &neon_dotprod_kernels()});
#endif
  builds.push_back({"neon", &neon_kernels()});
#endif
  builds.push_back({"portable", &portable_kernels()});
  return builds;
}

const KernelTable& choose_kernels(std::string_view isa) {
#if defined(__x86_64__) && !defined(TELQUEL_PORTABLE_ONLY) && !defined(TELQUEL_BASELINE_ONLY)
  if (isa == "amx" && cpu_features().amx) {
    request_amx_permission();
    return amx_kernels();
  }
#endif
  const std::vector<Build> builds = usable_builds();
  for (const Build& build : builds) {
    if (isa == "auto" || isa == build.isa) return *build.kernels;
  }
  fail(ErrorCode::kUnsupported, "this processor cannot run the instruction set {}; its best is {}",
       quote(isa), builds.front().isa);
}

}  // namespace telquel::cpu
