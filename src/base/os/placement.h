#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace telquel {

// The workers of a thread pool that run on one NUMA node. Their indices are consecutive, so together they
// process a contiguous range of a matrix's rows, which can be kept in that node's memory.
struct Team {
  int node;  // the operating system's index of the NUMA node
  int first_worker;
  int end_worker;
  bool operator==(const Team&) const = default;
};

// NUMA placement: binds threads and memory to the nodes of a machine that has several. Each request is only a
// hint. If the system refuses one, the run is slower but still correct.
class Placement {
 public:
  virtual ~Placement() = default;

  // The teams together hold every worker, in the order of their indices.
  virtual std::span<const Team> teams() const = 0;

  // Keeps the calling thread on the team's processors while the action runs.
  virtual void run_with(const Team& team, const std::function<void()>& action) const = 0;

  // Moves part of a Mapping to the team's node, in whole huge pages. A huge page moves if its midpoint lies
  // within `bytes`.
  virtual void move_to(const Team& team, std::span<const std::byte> bytes) const = 0;
};

// Divides the threads among the NUMA nodes, in proportion to the cores that each allows. Returns null if
// there is only one node, or if one node has enough cores for all the threads. The system then places threads
// and memory as it would for any program.
std::shared_ptr<const Placement> plan_placement(int threads);

}  // namespace telquel
