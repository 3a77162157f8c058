#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "checkpoint/checkpoint.h"
#include "checkpoint/hub/locate.h"
#include "program/device.h"
#include "runtime/memory_plan.h"
#include "state/page_store.h"
#include "telquel/options.h"

namespace telquel {

// For a model that shares the machine with another. In bytes.
struct MemoryShare {
  int64_t taken = 0;  // by the other
  int64_t most_cache = INT64_MAX;
};

// A checkpoint, its program and the device that runs it. Constructing one reads headers alone.
class Runtime {
 public:
  // For diagnostics: changes the program before it is narrowed and planned, and the limits to suit it.
  using Rewrite = std::function<void(Program& program, ModelOptions& limits)>;

  Runtime(std::string_view name, const ModelOptions& options, Need need = Need::kEverything,
          const Rewrite& rewrite = {}, const MemoryShare& share = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  // Reads the weights in. pages() and executable() need it.
  void load();

  // Call when every part of the config that is going to be read has been.
  void warn_of_unused_overrides() const;

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Program& program() const { return program_; }
  const Device& device() const { return *device_; }
  const Limits& limits() const { return limits_; }
  const MemoryPlan& memory() const { return memory_; }
  int threads() const { return threads_; }
  std::span<const ValueId> taps() const { return taps_; }

  // The cache that one sequence of this length holds.
  int64_t cache_bytes(int64_t tokens) const;
  // Every page, used or not.
  int64_t cache_capacity() const;
  // With the weights in memory and the cache full.
  int64_t most_bytes() const { return memory_.cost.weight_bytes + memory_.scratch + cache_capacity(); }

  PageStore& pages() { return *pages_; }
  Executable& executable() { return *executable_; }

 private:
  void choose_rounding(std::string_view name, const ModelOptions& options);
  void choose_taps(const ModelOptions& options);
  void choose_limits(const ModelOptions& options, const MemoryShare& share);
  void choose_pages(int64_t parallel, int64_t budget);

  Reporter reporter_;
  ModelLocation location_;
  Checkpoint checkpoint_;
  Program program_;
  std::vector<ValueId> taps_;
  int threads_;
  std::unique_ptr<Device> device_;
  Limits limits_{};
  MemoryPlan memory_{};
  bool fills_cache_;  // whether the prefix cache may take every page
  std::unique_ptr<Executable> executable_;
  std::unique_ptr<PageStore> pages_;
};

// `requested` unless that is 0. Logs the reason when the default is not one per core.
int choose_threads(int requested, const Reporter& reporter);

}  // namespace telquel
