#include "backends/vulkan/driver/adapter.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/vulkan/shaders.h"

namespace telquel::vulkan {
namespace {

constexpr uint32_t kPreferredSubgroupSize = 32;

uint32_t main_heap(const VkPhysicalDeviceMemoryProperties& memory) {
  const auto local_size = [](const VkMemoryHeap& heap) {
    return (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 ? heap.size : 0;
  };
  const std::span heaps(memory.memoryHeaps, memory.memoryHeapCount);
  return std::ranges::max_element(heaps, {}, local_size) - heaps.begin();
}

// Prefers a compute-only queue, which leaves the desktop responsive. Returns false if no queue can compute.
bool choose_queue(Adapter& adapter) {
  const auto families = enumerate<VkQueueFamilyProperties>(
      adapter.api->vkGetPhysicalDeviceQueueFamilyProperties, adapter.handle);
  const auto merit = [](const VkQueueFamilyProperties& family) {
    if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) return 0;
    return (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0 ? 2 : 1;
  };
  const auto best = std::ranges::max_element(families, {}, merit);
  if (best == families.end() || merit(*best) == 0) return false;
  adapter.queue_family = best - families.begin();
  adapter.timestamp_bits = best->timestampValidBits;
  return true;
}

void find_cooperative_matrices(Adapter& adapter, bool has_fp8) {
  using Shape = CooperativeMatrixProperties;
  for (const Shape& shape : enumerate<Shape>(adapter.api->list_cooperative_matrices, adapter.handle)) {
    const auto side = static_cast<int>(shape.m);
    if (shape.n != shape.m || shape.k != shape.m || shape.scope != Shape::kSubgroupScope) continue;
    if (shape.a != shape.b || shape.c != Shape::kF32 || shape.result != Shape::kF32) continue;
    if (shape.a == Shape::kF16 && (side == 8 || side == 16))
      adapter.f16_side = std::max(adapter.f16_side, side);
    if (shape.a == Shape::kE4M3 && side == 16 && has_fp8) adapter.fp8_side = side;
  }
  if (adapter.fp8_side != adapter.f16_side) adapter.fp8_side = 0;
  for (const auto& [type, side] : {std::pair{"f16", adapter.f16_side}, {"FP8", adapter.fp8_side}}) {
    if (side > 0) adapter.info.cooperative_matrices.push_back(fmt::format("{0} {1}x{1}x{1}", type, side));
  }
}

// Reads the device's properties into `adapter`. Returns a requirement that the device fails, or "" if none.
std::string_view read_properties(Adapter& adapter) {
  VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, &v13};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &v12};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11};
  adapter.api->vkGetPhysicalDeviceProperties2(adapter.handle, &all);
  adapter.info.driver = fmt::format("{} {}", &v12.driverName[0], &v12.driverInfo[0]);
  std::ranges::copy(v11.deviceUUID, adapter.uuid.begin());
  adapter.largest_allocation =
      static_cast<int64_t>(std::min<uint64_t>({v11.maxMemoryAllocationSize, v13.maxBufferSize, INT64_MAX}));
  adapter.pins_subgroup_size = v13.minSubgroupSize < v13.maxSubgroupSize &&
                               (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  adapter.info.subgroup_size =
      static_cast<int>(adapter.pins_subgroup_size
                           ? std::clamp(kPreferredSubgroupSize, v13.minSubgroupSize, v13.maxSubgroupSize)
                           : v11.subgroupSize);
  if ((v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) == 0)
    return "subgroup arithmetic";
  if (adapter.info.subgroup_size < 4) return "subgroups of four threads";
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  if (std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) < 256)
    return "workgroups of 256 threads";
  return limits.maxComputeSharedMemorySize < 32 << 10 ? "32 KiB of shared memory" : "";
}

// Reads the device's features into `adapter`. Returns a requirement that the device fails, or "" if none.
std::string_view read_features(Adapter& adapter) {
  const auto extensions = enumerate<VkExtensionProperties>(adapter.api->vkEnumerateDeviceExtensionProperties,
                                                           adapter.handle, nullptr);
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(extensions,
                               [&](const auto& extension) { return name == extension.extensionName; });
  };
  adapter.has_budget = has(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);

  Float8Features fp8;
  CooperativeMatrixFeatures cooperative{.next = has(kFloat8Extension) ? &fp8 : nullptr};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                       has(kCooperativeMatrixExtension) ? &cooperative : nullptr};
  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v12};
  adapter.api->vkGetPhysicalDeviceFeatures2(adapter.handle, &all);
  if (cooperative.cooperative_matrix && v12.shaderFloat16 && !find_shader("product_f16").empty() &&
      adapter.api->list_cooperative_matrices != nullptr) {
    find_cooperative_matrices(adapter,
                              fp8.float8 && fp8.cooperative_matrix && !find_shader("product_fp8").empty());
  }
  return all.features.shaderInt64 ? "" : "64-bit integers";
}

Adapter examine(const std::shared_ptr<const Api>& api, VkPhysicalDevice handle, int index) {
  Adapter adapter{api, handle, {index}};
  api->vkGetPhysicalDeviceProperties(handle, &adapter.properties);
  DeviceInfo& info = adapter.info;
  info.name = adapter.properties.deviceName;
  const VkPhysicalDeviceType type = adapter.properties.deviceType;
  if (type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) info.kind = DeviceKind::kIntegrated;
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU || type == VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU)
    info.kind = DeviceKind::kDiscrete;
  if (adapter.properties.apiVersion < VK_API_VERSION_1_3) {
    info.obstacle = "its driver lacks Vulkan 1.3";
    return adapter;
  }

  VkPhysicalDeviceMemoryProperties2 memory{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  api->vkGetPhysicalDeviceMemoryProperties2(handle, &memory);
  adapter.memory = memory.memoryProperties;
  for (const std::string_view lack : {read_properties(adapter), read_features(adapter),
                                      std::string_view(choose_queue(adapter) ? "" : "a compute queue")}) {
    if (!lack.empty()) info.obstacle = fmt::format("it lacks {}", lack);
  }
  info.total_bytes = static_cast<int64_t>(adapter.memory.memoryHeaps[main_heap(adapter.memory)].size);
  info.free_bytes = adapter.free_bytes();
  return adapter;
}

}  // namespace

int64_t Adapter::free_bytes() const {
  if (!has_budget) return info.total_bytes;
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, &budget};
  api->vkGetPhysicalDeviceMemoryProperties2(handle, &all);
  const uint32_t heap = main_heap(memory);
  return static_cast<int64_t>(budget.heapBudget[heap] -
                              std::min(budget.heapUsage[heap], budget.heapBudget[heap]));
}

std::vector<Adapter> list_adapters() {
  const std::shared_ptr<const Api> api = Api::open();
  std::vector<Adapter> adapters;
  for (const auto handle : enumerate<VkPhysicalDevice>(api->vkEnumeratePhysicalDevices, api->instance)) {
    Adapter adapter = examine(api, handle, static_cast<int>(adapters.size()));
    const auto first = std::ranges::find_if(adapters, [&](const Adapter& earlier) {
      return earlier.uuid == adapter.uuid && earlier.info.obstacle.empty();
    });
    if (first != adapters.end()) adapter.info.same_as = first->info.index;
    adapters.push_back(std::move(adapter));
  }
  return adapters;
}

}  // namespace telquel::vulkan
