// This file implements the functions that need hwloc: usable_cores() of base/os/machine.h, and all of
// base/os/placement.h.

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <new>
#include <thread>

#include "base/os/huge_pages.h"
#include "base/os/machine.h"
#include "base/os/placement.h"

namespace telquel {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap empty_bitmap() {
  Bitmap bitmap(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (!bitmap) throw std::bad_alloc();
  return bitmap;
}

// The cores and NUMA nodes that the calling thread's affinity mask allows. There are none if hwloc cannot
// read the topology.
class Topology {
 public:
  struct Node {
    hwloc_obj_t object;
    Bitmap processors;
    int cores;
  };

  Topology() {
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) return;
    topology_.reset(topology);
    hwloc_topology_set_all_types_filter(get(), HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(get(), HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    // hwloc attaches NUMA nodes to groups and packages. If these two object types were filtered out, every
    // node would seem to have all the processors.
    hwloc_topology_set_type_filter(get(), HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
    hwloc_topology_set_type_filter(get(), HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    known_ = hwloc_topology_load(get()) == 0 &&
             hwloc_get_cpubind(get(), allowed_.get(), HWLOC_CPUBIND_THREAD) == 0;
  }

  hwloc_topology_t get() const { return topology_.get(); }

  int cores() const { return cores_in(allowed_); }

  // A processor may be local to several NUMA nodes, for example when one of them is a memory expander. It is
  // assigned to the node with the fewest processors, and on a tie to the first, which is ordinary memory.
  std::vector<Node> nodes() const {
    std::vector<hwloc_obj_t> objects = all(HWLOC_OBJ_NUMANODE);
    std::ranges::stable_sort(objects, {}, [](hwloc_obj_t node) { return hwloc_bitmap_weight(node->cpuset); });
    const Bitmap taken = empty_bitmap();
    std::vector<Node> nodes;
    for (hwloc_obj_t object : objects) {
      Bitmap processors = empty_bitmap();
      hwloc_bitmap_and(processors.get(), object->cpuset, allowed_.get());
      hwloc_bitmap_andnot(processors.get(), processors.get(), taken.get());
      hwloc_bitmap_or(taken.get(), taken.get(), processors.get());
      if (const int count = cores_in(processors); count > 0)
        nodes.push_back({object, std::move(processors), count});
    }
    return nodes;
  }

  // Whether the user has already set a NUMA memory policy, as numactl's --membind and --interleave do.
  bool has_memory_policy() const {
    hwloc_membind_policy_t policy = HWLOC_MEMBIND_DEFAULT;
    hwloc_get_membind(get(), empty_bitmap().get(), &policy, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET);
    return policy == HWLOC_MEMBIND_BIND || policy == HWLOC_MEMBIND_INTERLEAVE;
  }

 private:
  std::vector<hwloc_obj_t> all(hwloc_obj_type_t type) const {
    std::vector<hwloc_obj_t> objects;
    for (hwloc_obj_t object = known_ ? hwloc_get_obj_by_type(get(), type, 0) : nullptr; object != nullptr;
         object = object->next_cousin) {
      objects.push_back(object);
    }
    return objects;
  }

  int cores_in(const Bitmap& processors) const {
    return static_cast<int>(std::ranges::count_if(all(HWLOC_OBJ_CORE), [&](hwloc_obj_t core) {
      return hwloc_bitmap_intersects(core->cpuset, processors.get()) != 0;
    }));
  }

  std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> topology_{nullptr,
                                                                               hwloc_topology_destroy};
  Bitmap allowed_ = empty_bitmap();
  bool known_ = false;
};

class NodePlacement final : public Placement {
 public:
  explicit NodePlacement(int threads) : nodes_(topology_.nodes()) {
    int all_cores = 0;
    for (const Topology::Node& node : nodes_) {
      if (node.cores >= threads) return;
      all_cores += node.cores;
    }
    int cores = 0;
    for (const Topology::Node& node : nodes_) {
      const int first = threads * cores / all_cores;
      cores += node.cores;
      const int end = threads * cores / all_cores;
      if (end > first) teams_.push_back({static_cast<int>(node.object->os_index), first, end});
    }
    moves_memory_ = teams_.size() > 1 && !topology_.has_memory_policy();
  }

  std::span<const Team> teams() const override { return teams_; }

  // A thread is bound to a node and not a core, so the system can still move it off a core that is busy.
  void run_with(const Team& team, const std::function<void()>& action) const override {
    const Bitmap before = empty_bitmap();
    const bool bound =
        hwloc_get_cpubind(topology_.get(), before.get(), HWLOC_CPUBIND_THREAD) == 0 &&
        hwloc_set_cpubind(topology_.get(), node_of(team).processors.get(), HWLOC_CPUBIND_THREAD) == 0;
    action();
    if (bound) hwloc_set_cpubind(topology_.get(), before.get(), HWLOC_CPUBIND_THREAD);
  }

  // The binding is not strict, so pages that do not fit on the node stay elsewhere.
  void move_to(const Team& team, std::span<const std::byte> bytes) const override {
    const auto nearest_boundary = [](const std::byte* at) {
      at += kHugePageBytes / 2;
      return at - reinterpret_cast<uintptr_t>(at) % kHugePageBytes;
    };
    const std::byte* first = nearest_boundary(bytes.data());
    const std::byte* end = nearest_boundary(bytes.data() + bytes.size());
    if (!moves_memory_ || first == end) return;
    hwloc_set_area_membind(topology_.get(), first, end - first, node_of(team).object->nodeset,
                           HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_MIGRATE | HWLOC_MEMBIND_BYNODESET);
  }

 private:
  const Topology::Node& node_of(const Team& team) const {
    return *std::ranges::find(nodes_, team.node, [](const Topology::Node& node) {
      return static_cast<int>(node.object->os_index);
    });
  }

  Topology topology_;
  std::vector<Topology::Node> nodes_;
  std::vector<Team> teams_;
  bool moves_memory_ = false;
};

int allowed_processors() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

int usable_cores() {
  const int cores = Topology().cores();
  return cores > 0 ? cores : allowed_processors();
}

std::shared_ptr<const Placement> plan_placement(int threads) {
  auto placement = std::make_shared<const NodePlacement>(threads);
  return placement->teams().size() > 1 ? placement : nullptr;
}

}  // namespace telquel
