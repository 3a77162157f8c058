#pragma once

#include <memory>

#include "backends/vulkan/driver/pipelines.h"
#include "backends/vulkan/plan/plan.h"

namespace telquel::vulkan {

// Allocates the plan's buffers and uploads its constants. The context, the pipelines and the program must
// outlive the result.
std::unique_ptr<Executable> make_executable(Context& context, Pipelines& pipelines, const Program& program,
                                            const Limits& limits, Plan plan, int threads);

}  // namespace telquel::vulkan
