#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "backends/vulkan/driver/adapter.h"

namespace telquel::vulkan {

// Owns a Vulkan object. The logical device that created the object must outlive it.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

// A logical device and its queue. Several threads may use it.
class Context {
 public:
  Context(Adapter adapter, bool cooperative_matrices);

  const Adapter& adapter() const { return adapter_; }
  const Api& api() const { return *adapter_.api; }
  VkDevice device() const { return device_.get(); }
  const std::string& name() const { return name_; }  // "vulkan:0 (device name)"

  void check(VkResult result, std::string_view action) const { vulkan::check(result, name_, action); }

  // Calls the vkCreate function `make`, and returns a handle that calls `destroy` when it is released.
  template <class Handle, class Info>
  Owned<Handle> create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                       void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*), const Info& info,
                       std::string_view action = "prepare its work") const {
    Handle handle = VK_NULL_HANDLE;
    check(make(device(), &info, nullptr, &handle), action);
    return own(handle, destroy);
  }

  template <class Handle>
  Owned<Handle> own(Handle handle, void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*)) const {
    return {handle, [destroy, owner = device()](Handle held) { destroy(owner, held, nullptr); }};
  }

  // Submits each command buffer separately. `fence` is signalled after the last.
  void submit(std::span<const VkCommandBuffer> commands, VkFence fence);

 private:
  Adapter adapter_;
  std::string name_;
  Owned<VkDevice> device_;
  VkQueue queue_ = VK_NULL_HANDLE;
  std::mutex queue_mutex_;
};

}  // namespace telquel::vulkan
