#pragma once

#include <span>

#include "backends/vulkan/driver/buffer.h"
#include "backends/vulkan/plan/plan.h"

namespace telquel::vulkan {

// Writes the constants to their buffers in slices: the threads lay out one while the device copies the last.
void upload(Context& context, std::span<const Upload> uploads, std::span<const Buffer> buffers,
            std::span<const uint64_t> addresses, int threads);

}  // namespace telquel::vulkan
