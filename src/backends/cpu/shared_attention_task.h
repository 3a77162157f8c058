#pragma once

#include <memory>

#include "backends/cpu/split_task.h"

namespace telquel::cpu {

// The task of an AttendShared node. A row's keys are its sliding window followed by its compressed keys, and
// each part of the SplitTask is a span of that list.
std::unique_ptr<SplitTask> make_shared_attention_task(const Step& step, const Node& node, BufferSizes& sizes);

}  // namespace telquel::cpu
