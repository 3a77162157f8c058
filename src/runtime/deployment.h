#pragma once

#include <memory>
#include <vector>

#include "runtime/device_assignment.h"
#include "telquel/options.h"

namespace telquel {

class FileWatch;

// Memory limits, in bytes, for a model that shares the machine with another, as a draft model and its target
// do.
struct MemoryShare {
  int64_t taken = 0;  // by the other model
  int64_t most_cache = INT64_MAX;
};

// Assigns a program's layers to devices, and chooses limits (context, rows, pages) that fit all of them. In a
// cluster every rank constructs a Deployment at the same time, for its own devices, and the ranks agree on
// the limits.
class Deployment {
 public:
  // The programs must outlive the deployment. `draft_head` may be null.
  Deployment(const Program& program, const Program* draft_head, const ModelOptions& options, int threads,
             const MemoryShare& share);

  // The devices that were given a part of the model.
  const std::vector<DeviceAssignment>& assignments() const { return assignments_; }
  std::span<const Node> own_nodes() const;
  bool has_draft_head() const;
  const Limits& limits() const { return limits_; }
  const MemoryPlan& memory() const { return memory_; }  // of all assignments together

  // The bytes of KV cache and other state that one sequence of this length holds.
  int64_t cache_bytes(int64_t tokens) const;
  // The bytes of all pages, used or not.
  int64_t cache_capacity() const;
  // The bytes of one recurrent state, and how many states the cache has room for. Both are 0 if the model is
  // not recurrent.
  int64_t state_bytes() const;
  int64_t states() const;

  // Describes the devices and the precision that they compute in, for the log.
  std::string describe() const;
  // If the model does not fit in memory, returns an error message with the sizes.
  std::optional<std::string> refusal() const;

  // Loads the weights and compiles the stages. In a cluster, the result is a Pipeline. Each time a stage
  // runs, it checks through `watch` that the weight files are unchanged.
  std::unique_ptr<Executable> compile(FileWatch& watch) const;
  std::unique_ptr<Executable> compile_draft_head(FileWatch& watch) const;  // null if there is none

 private:
  void choose_layers(const ModelOptions& options);
  void cut_stages(bool experts_on_cpu);
  void place_draft_head(const Program& head, int64_t context);
  void choose_context(const ModelOptions& options, int64_t most_cache);
  void choose_pages(const ModelOptions& options, int64_t most_cache);
  Limits limits_of_a_run() const;
  std::string label(const DeviceAssignment& assignment) const;

  const Program& program_;
  Cluster* cluster_;
  Reporter reporter_;
  int64_t batch_size_;
  std::vector<DeviceAssignment> assignments_;
  LayerRange layers_;
  Limits limits_{};  // of a step
  MemoryPlan memory_{};
};

// Returns the most rows of one step: `batch_size` on one rank, and several times that in a cluster.
int64_t cluster_step(int64_t batch_size, int64_t ranks);

// The number of layers of each rank, in proportion to its memory.
std::vector<int64_t> layers_by_rank(const Program& program, std::span<const int64_t> memories,
                                    const ModelOptions& options);

}  // namespace telquel
