#pragma once

#include <cstddef>

#include "backends/vulkan/driver/context.h"

namespace telquel::vulkan {

// A Vulkan buffer with its own allocation. Shaders reach a kDevice buffer by address(), and the host reaches
// a kHost buffer by data().
class Buffer {
 public:
  enum Side { kDevice, kHost };

  Buffer() = default;
  Buffer(const Context& context, int64_t bytes, Side side);

  VkBuffer handle() const { return buffer_.get(); }
  int64_t bytes() const { return bytes_; }
  uint64_t address() const { return address_; }
  std::byte* data() const { return data_; }

 private:
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  int64_t bytes_ = 0;
  uint64_t address_ = 0;
  std::byte* data_ = nullptr;
};

}  // namespace telquel::vulkan
