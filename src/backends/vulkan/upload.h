#pragma once

#include <span>

#include "backends/vulkan/driver/buffer.h"
#include "backends/vulkan/plan/plan.h"

namespace telquel::vulkan {

// Uploads the weights and other constants through a double-buffered staging area: the threads lay out one
// slice while the device copies the previous one.
void upload(Context& context, std::span<const Upload> uploads, std::span<const Buffer> buffers,
            std::span<const uint64_t> addresses, int threads);

}  // namespace telquel::vulkan
