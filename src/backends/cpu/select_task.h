#pragma once

#include <memory>

#include "backends/cpu/split_task.h"

namespace telquel::cpu {

// The task of a SelectKeys node, the indexer of sparse attention. Each part scores a few pages of keys.
std::unique_ptr<SplitTask> make_select_task(const Step& step, const Node& node, BufferSizes& sizes);

}  // namespace telquel::cpu
