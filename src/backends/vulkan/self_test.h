#pragma once

#include "program/device.h"

namespace telquel::vulkan {

// Whether the device decodes f16 subnormals as they are. The shaders read quantised codes and small scales as
// such numbers, and Vulkan allows a driver to flush them to zero.
bool keeps_f16_subnormals(Device& device);

}  // namespace telquel::vulkan
