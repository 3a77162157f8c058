#pragma once

#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/paged_caches.h"
#include "program/scratch.h"

namespace telquel::cpu {

// Sizes in bytes of the buffers that tasks share. Only one task runs at a time.
struct BufferSizes {
  int64_t values = 0;
  int64_t packed = 0;     // the packed inputs of the next matrix products
  int64_t partials = 0;   // partial results of attention that is split among threads; mostly unused
  int64_t results = 0;    // experts' results or the delta rule's inputs; shares Step::partials
  int64_t workspace = 0;  // per worker
};

inline constexpr int64_t kAnglesPerPair = 4;  // floats, in Step::angles

// The context of a forward pass, which all of an executable's tasks read.
struct Step {
  const Program& program;
  const KernelTable& kernels;
  const Limits& limits;
  const ScratchPlan& plan;
  const PageLayout& page_layout;
  int threads;

  // These are set when the executable is loaded, after all tasks have reported their buffer sizes.
  bool spare_caches = false;
  const PagedCaches* paged_caches = nullptr;

  // These are set for each run. The device's other executables share the buffers, so their contents do not
  // survive between runs.
  int64_t number = 0;  // counts the runs, from 1
  float* values = nullptr;
  std::byte* packed = nullptr;
  float* partials = nullptr;
  Strided<std::byte> workspaces{};
  std::vector<float*> angles;  // per RoPE table, per row: cosines, sines, and both for the inverse
  const Batch* batch = nullptr;

  // Matrix inputs may be rounded to bf16 or int16 if and only if the caches of floats are bf16.
  bool allows_bf16() const { return page_layout.kv_type == DType::kBf16; }
  const AttentionKernel& attention() const { return allows_bf16() ? kernels.bf16_cache : kernels.f32_cache; }
  int64_t count(Rows rows) const {
    return rows == Rows::kTokens ? batch->rows() : std::ssize(batch->output_rows);
  }
  int64_t most(Rows rows) const { return rows == Rows::kTokens ? limits.rows : limits.outputs; }
  int64_t stride(ValueId value) const { return plan.places[value].stride; }
  float* row(ValueId value, int64_t index) const {
    return values + plan.places[value].offset + index * stride(value);
  }
  std::byte* workspace(int worker) const { return workspaces.data + worker * workspaces.stride; }
};

}  // namespace telquel::cpu
