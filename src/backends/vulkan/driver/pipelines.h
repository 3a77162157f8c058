#pragma once

#include <map>
#include <mutex>

#include "backends/vulkan/driver/context.h"
#include "backends/vulkan/shaders.h"
#include "base/os/file.h"

namespace telquel::vulkan {

// Compiles each variant when it is first needed, and keeps the driver's work in the user's cache folder.
// Several threads may use it.
class Pipelines {
 public:
  explicit Pipelines(const Context& context);

  VkPipelineLayout layout() const { return layout_.get(); }
  VkPipeline get(const Variant& variant);

  // Does nothing if no pipeline is new, or if the file cannot be written.
  void save();

 private:
  Owned<VkPipeline> compile(const Variant& variant) const;

  const Context& context_;
  Path path_;
  std::string saved_;
  Owned<VkPipelineLayout> layout_;
  Owned<VkPipelineCache> cache_;
  std::mutex mutex_;
  std::map<Variant, Owned<VkPipeline>> pipelines_;
  bool has_news_ = false;
};

}  // namespace telquel::vulkan
