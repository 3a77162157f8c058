#pragma once

namespace telquel {

// Whether the kernel offers any GPU to this process. It asks no driver, so it takes no time.
bool has_gpu_files();

}  // namespace telquel
