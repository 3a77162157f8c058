#include "backends/vulkan/driver/commands.h"

namespace telquel::vulkan {
namespace {

constexpr VkFlags kWork = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;

void add_barrier(const Api& api, VkCommandBuffer commands, VkFlags next_stages, VkFlags next_access) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, next_access};
  api.vkCmdPipelineBarrier(commands, kWork, next_stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

}  // namespace

Commands::Commands(Context& context) : context_(context) {
  const Api& api = context.api();
  pool_ = context.create(api.vkCreateCommandPool, api.vkDestroyCommandPool,
                         VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                                 .queueFamilyIndex = context.adapter().queue_family});
  fence_ = context.create(api.vkCreateFence, api.vkDestroyFence,
                          VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO});
  begin();
  barrier();
}

Commands::~Commands() {
  VkFence fence = fence_.get();
  if (running_) context_.api().vkWaitForFences(context_.device(), 1, &fence, VK_TRUE, UINT64_MAX);
}

void Commands::begin() {
  const VkCommandBufferAllocateInfo allocation{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                               .commandPool = pool_.get(),
                                               .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                               .commandBufferCount = 1};
  context_.check(
      context_.api().vkAllocateCommandBuffers(context_.device(), &allocation, &buffers_.emplace_back()),
      "record its work");
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  context_.check(context_.api().vkBeginCommandBuffer(current(), &info), "record its work");
}

void Commands::end() const {
  context_.check(context_.api().vkEndCommandBuffer(current()), "record its work");
}

void Commands::copy(const Buffer& from, int64_t from_offset, const Buffer& to, int64_t to_offset,
                    int64_t bytes) const {
  const VkBufferCopy region{static_cast<VkDeviceSize>(from_offset), static_cast<VkDeviceSize>(to_offset),
                            static_cast<VkDeviceSize>(bytes)};
  if (bytes > 0) context_.api().vkCmdCopyBuffer(current(), from.handle(), to.handle(), 1, &region);
}

void Commands::barrier() const {
  add_barrier(context_.api(), current(), kWork,
              kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT);
}

void Commands::cut() {
  end();
  begin();
}

void Commands::start() {
  if (recording_) {
    add_barrier(context_.api(), current(), VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    end();
    recording_ = false;
  }
  context_.submit(buffers_, fence_.get());
  running_ = true;
}

void Commands::wait() {
  VkFence fence = fence_.get();
  context_.check(context_.api().vkWaitForFences(context_.device(), 1, &fence, VK_TRUE, UINT64_MAX),
                 "finish its work");
  running_ = false;
  context_.check(context_.api().vkResetFences(context_.device(), 1, &fence), "finish its work");
}

}  // namespace telquel::vulkan
