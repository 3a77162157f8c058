#pragma once

#include <cstddef>
#include <vector>

#include "backends/vulkan/plan/plan.h"

// The data that the host sends to the device in each step.
namespace telquel::vulkan {

// Serialises the batch as 32-bit words. Row i has seven: its token, its position, the offset of its
// sequence's directory, Batch::output_rows[i], the two pages of Batch::states[i], and the end row of the
// batch's i-th sequence. A directory lists the offsets of a sequence's page tables, one for each pool.
void write_batch(const Batch& batch, const Plan& plan, std::vector<int32_t>& words);

// Writes the batch's host inputs, n-gram embeddings and RoPE angles to `feeds`, at the plan's offsets.
void write_feeds(const Batch& batch, const StepShape& shape, const Program& program, const Plan& plan,
                 std::byte* feeds);

}  // namespace telquel::vulkan
