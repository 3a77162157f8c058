#include "base/gpu_files.h"

#include <filesystem>

namespace telquel {

bool has_gpu_files() {
  std::error_code error;
  for (std::filesystem::directory_iterator file("/dev/dri", error), end; !error && file != end;
       file.increment(error)) {
    if (file->path().filename().string().starts_with("renderD")) return true;
  }
  // NVIDIA's own driver, and Windows' under WSL.
  return std::filesystem::exists("/dev/nvidiactl", error) || std::filesystem::exists("/dev/dxg", error);
}

}  // namespace telquel
