#pragma once

#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/paged_caches.h"
#include "program/scratch.h"

namespace telquel::cpu {

// Sizes in bytes of the buffers that tasks share. Only one task runs at a time.
struct BufferSizes {
  int64_t values = 0;
  int64_t packed = 0;     // the inputs of the next matrix products
  int64_t partials = 0;   // attention's spans, when threads share them; seldom much used
  int64_t results = 0;    // of experts, or the delta rule's normalised inputs, in the same buffer
  int64_t workspace = 0;  // per worker
};

inline constexpr int64_t kAnglesPerPair = 4;  // floats, in Step::angles

// What every task of an executable reads.
struct Step {
  const Program& program;
  const KernelTable& kernels;
  const Limits& limits;
  const ScratchPlan& plan;
  const PageLayout& page_layout;
  int threads;

  // Set once all tasks exist and have said what they need.
  bool spare_caches = false;
  const PagedCaches* paged_caches = nullptr;

  // Set for each run. The buffers are shared with the device's other executables, so nothing in them lasts.
  int64_t number = 0;  // counts the runs, from 1
  float* values = nullptr;
  std::byte* packed = nullptr;
  float* partials = nullptr;
  Strided<std::byte> workspaces{};
  std::vector<float*> angles;  // by rotary: for each row, its cosines and sines, and then the inverse's
  const Batch* batch = nullptr;

  // Matrix inputs may be rounded to bf16 exactly when the KV cache is.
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
