#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "program/device.h"

// Present in every build, with or without Vulkan.
namespace telquel::vulkan {

enum class DeviceKind { kDiscrete, kIntegrated, kSoftware };

struct DeviceInfo {
  int index = 0;
  std::string name;
  std::string driver;
  DeviceKind kind = DeviceKind::kSoftware;
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  // the total, if the driver does not tell
  int subgroup_size = 0;
  std::vector<std::string> cooperative_matrices;  // those that this build can use, such as "f16 16x16x16"
  std::string obstacle;                           // why it cannot be used; empty if it can
  std::optional<int> same_as;  // the index under which another driver has listed this card already
};

struct DeviceList {
  std::vector<DeviceInfo> devices;
  std::string reason;  // why there are none
};

// Never throws for want of a loader, a driver or a device.
DeviceList list_devices();

struct VulkanOptions {
  bool allow_16_bit = true;  // for the cache and for cooperative matrices, unless the checkpoint is F32
  // Multiplies prompts on the matrix units, in f16 or FP8. A token's bits then depend on its batch.
  bool cooperative_matrices = false;
  int threads = 1;                 // that lay out the weights while they are uploaded
  const Program* whole = nullptr;  // if the device gets stages of it, which must all round alike
};

// Each call opens a logical device of its own, even for the same index. An Executable takes all its device
// memory when it is compiled: the weights, scratch_bytes() and every page of its Limits. Those of one device
// share the scratch that holds values, so they must take turns.
std::unique_ptr<Device> make_vulkan_device(int index, const VulkanOptions& options);

}  // namespace telquel::vulkan
