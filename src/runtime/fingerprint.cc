#include "runtime/fingerprint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "base/numbers.h"
#include "base/os/machine.h"
#include "base/os/mapped_file.h"
#include "base/os/shared_library.h"
#include "cache/disk_cache.h"

namespace telquel {

PageKey fingerprint_of(std::vector<std::string> inputs, const Checkpoint& checkpoint,
                       const ModelOptions& options, const Deployment& deployment) {
  std::vector<std::string> parts = std::move(inputs);
  parts.push_back(build_identity(reinterpret_cast<const void*>(&fingerprint_of)));
  // On every device, RoPE's angles come from the system's maths library, which picks its code by processor.
  parts.push_back(build_identity(reinterpret_cast<const void*>(&::cosf)));
  parts.push_back(cpu_name());

  // In a container's image, two models can have the same inodes and times, so the weights are also sampled.
  constexpr int64_t kSamples = 256, kSampleBytes = 256;
  for (const Mapping& mapping : checkpoint.files()) {
    if (mapping.file() == nullptr) continue;
    parts.push_back(mapping.file()->identity());
    const std::string_view bytes(reinterpret_cast<const char*>(mapping.data()), mapping.size());
    const int64_t samples = ceil_div(kSamples, std::ssize(checkpoint.files()));
    for (int64_t i = 0; i < samples; ++i)
      parts.emplace_back(bytes.substr(mapping.size() * (2 * i + 1) / (2 * samples), kSampleBytes));
  }

  // A tap counts because it keeps ops from being fused.
  parts.push_back(fmt::format("{} {} {} {} {} {} {} {}", static_cast<int>(options.precision),
                              options.kv_cache, options.fp8_activations, options.published_rounding,
                              options.cooperative_matrices, options.layers.value_or(-1), options.force,
                              fmt::join(options.taps, "|")));
  for (const auto& [key, value] : options.overrides) parts.insert(parts.end(), {key, value});

  for (const DeviceAssignment& assignment : deployment.assignments()) {
    parts.push_back(assignment.device->identity());
    for (const Stage& stage : assignment.stages)
      parts.push_back(fmt::format("nodes {} to {}", stage.first_node, stage.end_node));
    if (assignment.draft_head) parts.emplace_back("draft head");
  }
  return hash_strings(parts);
}

}  // namespace telquel
