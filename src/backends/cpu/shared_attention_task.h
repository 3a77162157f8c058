#pragma once

#include <memory>

#include "backends/cpu/split_task.h"

namespace telquel::cpu {

// For an AttendShared node, or an Attend node with picks. Only the keys that a row sees are read: they are
// listed, and a part is a span of that list.
std::unique_ptr<SplitTask> make_shared_attention_task(const Step& step, const Node& node, BufferSizes& sizes);

}  // namespace telquel::cpu
