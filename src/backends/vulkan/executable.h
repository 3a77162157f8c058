#pragma once

#include <array>
#include <memory>

#include "backends/vulkan/driver/buffer.h"
#include "backends/vulkan/driver/pipelines.h"
#include "backends/vulkan/plan/plan.h"

namespace telquel::vulkan {

// A plan's fixed buffers hold nothing from one run to the next. So a device has one set, which grows to what
// its executables need, and they take turns.
using FixedBuffers = std::array<Buffer, kFixedBuffers>;

// Allocates the plan's buffers and uploads its constants. What is passed by reference, but for the limits,
// must outlive the result.
std::unique_ptr<Executable> make_executable(Context& context, Pipelines& pipelines, FixedBuffers& fixed,
                                            const Program& program, const Limits& limits, Plan plan,
                                            int threads);

}  // namespace telquel::vulkan
