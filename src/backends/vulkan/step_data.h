#pragma once

#include <cstddef>
#include <vector>

#include "backends/vulkan/plan/plan.h"

// What the host gives the device in each step.
namespace telquel::vulkan {

// Writes the batch as 32-bit words. Row i has seven: its token, its position, the offset of its sequence's
// directory, Batch::output_rows[i], the two pages of Batch::states[i], and the row before which run i stops.
// A directory gives the offset of the page table of each pool.
void write_batch(const Batch& batch, const Plan& plan, std::vector<int32_t>& words);

// The inputs, the n-gram embeddings and the angles, at their offsets in the feed buffer.
void write_feeds(const Batch& batch, const StepShape& shape, const Program& program, const Plan& plan,
                 std::byte* feeds);

}  // namespace telquel::vulkan
