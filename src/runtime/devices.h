#pragma once

#include <string_view>
#include <vector>

#include "runtime/device_assignment.h"
#include "telquel/options.h"

namespace telquel {

// The assignment that is added for routed experts when the list of devices has no CPU.
inline constexpr std::string_view kExpertsAssignment = "cpu, for experts";

// The names that a list such as "vulkan:0,cpu" stands for: cpu, reference or vulkan:N, with "auto" and other
// programs' spellings resolved. Throws if one is unknown or cannot be used.
std::vector<std::string> resolve_devices(std::string_view list);

// An assignment for each of the options' devices, in order, with no layers yet. `taken` bytes of each one's
// memory belong to another model.
std::vector<DeviceAssignment> open_assignments(const Program& program, const ModelOptions& options,
                                               int threads, int64_t taken);

}  // namespace telquel
