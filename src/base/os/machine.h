#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/os/file.h"

namespace telquel {

// What both the processor and the operating system support.
struct CpuFeatures {
  bool amd = false;
  bool avx2 = false;  // with FMA and F16C
  bool avx2_vnni = false;
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512_vnni = false;
  bool avx512_bf16 = false;  // with VNNI and VBMI
  // Each of Arm's is with those before it.
  bool neon_dotprod = false;
  bool neon_i8mm = false;
  bool neon_bf16 = false;
};
CpuFeatures cpu_features();
std::string cpu_name();

// The tightest limits on the way from this process's control group to the root, in version 1 or 2.
struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<int64_t> memory;
  std::optional<int64_t>
      free_memory;  // what the groups' processes leave of that, with page cache counted as free
};
CgroupLimits cgroup_limits(const Path& root = "/");

// Physical cores that the affinity mask allows.
int usable_cores();

struct ThreadChoice {
  int count;
  std::string reason;
};
// Threads beyond the quota would spend it spinning, so a fractional quota rounds down. OMP_NUM_THREADS, by
// which job schedulers and users tell numerical programs their share of a machine, can lower the count.
ThreadChoice default_threads(int cores, const CgroupLimits& limits);

// The least of physical memory, the control group's limit and the address-space limit.
int64_t memory_limit();
// The bytes that could be taken now without swapping, as the system estimates them and the control group
// allows.
int64_t memory_available(const Path& root = "/");
// Whether the system would let this process keep so many more bytes in memory with pin_file_pages().
bool may_lock_memory(int64_t bytes);

// Whether the kernel offers any GPU to this process. It asks no driver, so it takes no time.
bool has_gpu_files();

}  // namespace telquel
