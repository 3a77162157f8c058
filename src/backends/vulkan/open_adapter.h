#pragma once

#include "backends/vulkan/driver/adapter.h"

namespace telquel::vulkan {

// Throws unless the device is there and usable.
Adapter find_adapter(int index);

std::unique_ptr<Device> open_adapter(Adapter adapter, const VulkanOptions& options);

}  // namespace telquel::vulkan
