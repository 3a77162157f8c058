#pragma once

#include <memory>
#include <vector>

#include "runtime/device_assignment.h"
#include "telquel/options.h"

namespace telquel {

class FileWatch;

// For a model that shares the machine with another. In bytes.
struct MemoryShare {
  int64_t taken = 0;  // by the other
  int64_t most_cache = INT64_MAX;
};

// Which device runs which of a program's layers, and the limits that fit them all. In a cluster every rank
// makes one at the same time, for its own devices, and they agree on the limits.
class Deployment {
 public:
  // The programs must outlive it. `draft_head` may be null.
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
  // The bytes of one recurrent state, and the number that the cache has room for. Both are 0 if there is
  // none.
  int64_t state_bytes() const;
  int64_t states() const;

  // The devices and their arithmetic.
  std::string describe() const;
  // Why the model cannot run, with the numbers, if it cannot.
  std::optional<std::string> refusal() const;

  // Reads the weights in. In a cluster, the result is a Pipeline. Every stage consults `watch` when it runs.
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

// The most rows of one step, which in a cluster is several batches.
int64_t cluster_step(int64_t batch_size, int64_t ranks);

// The number of layers of each rank, in proportion to its memory.
std::vector<int64_t> layers_by_rank(const Program& program, std::span<const int64_t> memories,
                                    const ModelOptions& options);

}  // namespace telquel
