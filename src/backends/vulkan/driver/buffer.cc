#include "backends/vulkan/driver/buffer.h"

#include "base/error.h"

namespace telquel::vulkan {
namespace {

// The first memory type that fits is the best, since drivers list them in order of preference.
uint32_t choose_memory_type(const Context& context, uint32_t allowed, Buffer::Side side) {
  constexpr VkFlags kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const std::vector<VkFlags> wishes =
      side == Buffer::kHost ? std::vector<VkFlags>{kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kMapped}
                            : std::vector<VkFlags>{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  const VkPhysicalDeviceMemoryProperties& memory = context.adapter().memory;
  for (const VkFlags wish : wishes) {
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      if ((allowed >> type & 1) != 0 && (memory.memoryTypes[type].propertyFlags & wish) == wish) return type;
    }
  }
  fail(ErrorCode::kUnsupported, "{} has no kind of memory that suits a buffer", context.name());
}

}  // namespace

Buffer::Buffer(const Context& context, int64_t bytes, Side side) : bytes_(bytes) {
  if (bytes == 0) return;
  if (bytes > context.adapter().largest_allocation) {
    fail(ErrorCode::kOutOfMemory,
         "{} cannot allocate {} in one piece, only {}; lower the batch size, or use the CPU", context.name(),
         format_bytes(bytes), format_bytes(context.adapter().largest_allocation));
  }
  const Api& api = context.api();
  const std::string action = fmt::format("allocate {}", format_bytes(bytes));
  VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                          .size = static_cast<VkDeviceSize>(bytes),
                          .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (side == kDevice)
    info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  buffer_ = context.create(api.vkCreateBuffer, api.vkDestroyBuffer, info, action);

  VkMemoryRequirements needs{};
  api.vkGetBufferMemoryRequirements(context.device(), handle(), &needs);
  const VkMemoryAllocateFlagsInfo addressed{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                            .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo allocation{
      .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
      .pNext = side == kDevice ? &addressed : nullptr,
      .allocationSize = needs.size,
      .memoryTypeIndex = choose_memory_type(context, needs.memoryTypeBits, side)};
  memory_ = context.create(api.vkAllocateMemory, api.vkFreeMemory, allocation, action);
  context.check(api.vkBindBufferMemory(context.device(), handle(), memory_.get(), 0), action);

  if (side == kDevice) {
    const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = handle()};
    address_ = api.vkGetBufferDeviceAddress(context.device(), &which);
  } else {
    void* mapped = nullptr;
    context.check(api.vkMapMemory(context.device(), memory_.get(), 0, VK_WHOLE_SIZE, 0, &mapped), action);
    data_ = static_cast<std::byte*>(mapped);
  }
}

}  // namespace telquel::vulkan
