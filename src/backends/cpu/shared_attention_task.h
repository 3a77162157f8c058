#pragma once

#include <memory>

#include "backends/cpu/split_task.h"

namespace telquel::cpu {

// The task of an AttendShared node, or of an Attend node with picks. It lists the keys that a row attends to
// and reads only those. Each part of the SplitTask is a span of that list.
std::unique_ptr<SplitTask> make_shared_attention_task(const Step& step, const Node& node, BufferSizes& sizes);

}  // namespace telquel::cpu
