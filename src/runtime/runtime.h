#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "base/os/file_watch.h"
#include "cache/page_store.h"
#include "checkpoint/checkpoint.h"
#include "hub/locate.h"
#include "runtime/deployment.h"
#include "telquel/options.h"

namespace telquel {

// A checkpoint, its program and the devices that run it. Constructing one reads headers alone. In a cluster
// every rank constructs and loads one; rank 0 then uses its own as usual, and the others follow().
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

  // After load(): throws if a file of weights has been written since it was mapped. Each step checks that by
  // itself, so this is for refusing work before it starts. Any thread may call it.
  void check_files() const { watch_->check_all(); }

  [[noreturn]] void follow();

  // A key that is set and never read is probably misspelt, so the result is not the one that was asked for.
  // Call this when every part of the config that is going to be read has been.
  void refuse_unused_overrides() const;

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Program& program() const { return program_; }
  // Null unless the checkpoint has one, speculation is on, and there is room for it.
  const Program* draft_head() const { return deployment_->has_draft_head() ? &*draft_head_ : nullptr; }
  const Deployment& deployment() const { return *deployment_; }
  const Limits& limits() const { return deployment_->limits(); }
  const MemoryPlan& memory() const { return deployment_->memory(); }
  int threads() const { return threads_; }
  std::span<const ValueId> taps() const { return taps_; }

  // With the weights in memory and the cache full.
  int64_t most_bytes() const {
    return memory().cost.weight_bytes + memory().scratch + deployment_->cache_capacity();
  }

  PageStore& pages() { return *pages_; }
  Executable& executable() { return *executable_; }
  // Running it may overwrite the values that executable() holds.
  Executable& draft_executable() { return *draft_executable_; }

 private:
  void plan(std::string_view name, ModelOptions options, const Rewrite& rewrite, const MemoryShare& share);
  void plan_own_part(std::string_view name, const ModelOptions& options, const MemoryShare& share);
  void choose_rounding(std::string_view name, const ModelOptions& options);
  void choose_taps(const ModelOptions& options);

  Reporter reporter_;
  bool force_ = false;  // see ModelOptions::force
  ModelLocation location_;
  Checkpoint checkpoint_;
  Program program_;
  std::optional<Program> draft_head_;
  std::vector<ValueId> taps_;
  int threads_;
  std::optional<Deployment> deployment_;
  bool fills_cache_;  // whether the prefix cache may take every page
  std::unique_ptr<FileWatch> watch_;
  std::unique_ptr<Executable> executable_;
  std::unique_ptr<Executable> draft_executable_;
  std::unique_ptr<PageStore> pages_;
};

// `requested` unless that is 0. Logs the reason when the default is not one per core.
int choose_threads(int requested, const Reporter& reporter);

}  // namespace telquel
