#pragma once

#include "base/error.h"
#include "base/input_limits.h"
#include "base/os/file.h"

namespace telquel {

inline void check_tensor_count(size_t count, const Path& path) {
  if (count > kMostTensors)
    fail(ErrorCode::kUnsupported, "{} has more than {} tensors", path.string(), kMostTensors);
}

}  // namespace telquel
