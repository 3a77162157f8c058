#pragma once

#include <array>
#include <memory>

#include "backends/vulkan/driver/buffer.h"
#include "backends/vulkan/driver/pipelines.h"
#include "backends/vulkan/plan/plan.h"

namespace telquel::vulkan {

// The batch, feed, scratch and work buffers (see plan/plan.h) hold nothing from one run to the next. So a
// device has one set of them, which grows to the largest need, and its executables share it in turn.
using FixedBuffers = std::array<Buffer, kFixedBuffers>;

// Allocates the plan's buffers and uploads its weights and other constants. All reference arguments except
// `limits` must outlive the result.
std::unique_ptr<Executable> make_executable(Context& context, Pipelines& pipelines, FixedBuffers& fixed,
                                            const Program& program, const Limits& limits, Plan plan,
                                            int threads);

}  // namespace telquel::vulkan
