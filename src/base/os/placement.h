#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace telquel {

// The workers of a thread pool that stay on one NUMA node. They are consecutive, so their shares of a task
// are too, and the weights that those read can be kept in the node's own memory.
struct Team {
  int node;  // as the operating system numbers it
  int first_worker;
  int end_worker;
  bool operator==(const Team&) const = default;
};

// Where threads and memory go on a machine with several nodes. Each request is a hint: one that the system
// refuses costs speed alone.
class Placement {
 public:
  virtual ~Placement() = default;

  // Together they hold every worker, in order.
  virtual std::span<const Team> teams() const = 0;

  // Keeps the calling thread on the team's processors while the action runs.
  virtual void run_with(const Team& team, const std::function<void()>& action) const = 0;

  // Moves part of a Mapping to the team's node: the huge pages whose middles it holds.
  virtual void move_to(const Team& team, std::span<const std::byte> bytes) const = 0;
};

// Shares the threads among the nodes by their allowed cores. Null if one node has cores enough for them all,
// or there is only one: the system then places threads and memory as it would for any program.
std::shared_ptr<const Placement> plan_placement(int threads);

}  // namespace telquel
