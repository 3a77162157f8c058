#pragma once

#include <cstddef>
#include <vector>

#include "backends/vulkan/plan/plan.h"

// What the host gives the device in each step.
namespace telquel::vulkan {

// The batch as words. Each row has four: its token, its position, where its sequence's directory is, and the
// row of the output with its number. A directory tells, for each pool, where the page table is.
void write_batch(const Batch& batch, const Plan& plan, std::vector<int32_t>& words);

// The inputs and the angles, at their offsets in the feed buffer.
void write_feeds(const Batch& batch, const StepShape& shape, const Program& program, const Plan& plan,
                 std::byte* feeds);

}  // namespace telquel::vulkan
