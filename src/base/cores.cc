// The part of base/machine.h that needs hwloc.

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <thread>

#include "base/machine.h"

namespace telquel {
namespace {

int allowed_processors() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

int usable_cores() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return allowed_processors();
  hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
  int cores = 0;
  if (hwloc_topology_load(topology) == 0 && hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0) {
    for (hwloc_obj_t core = hwloc_get_obj_by_type(topology, HWLOC_OBJ_CORE, 0); core != nullptr;
         core = core->next_cousin) {
      cores += hwloc_bitmap_intersects(core->cpuset, allowed);
    }
  }
  hwloc_bitmap_free(allowed);
  hwloc_topology_destroy(topology);
  return cores > 0 ? cores : allowed_processors();
}

}  // namespace telquel
