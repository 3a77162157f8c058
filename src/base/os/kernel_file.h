#pragma once

#include <fstream>
#include <locale>

#include "base/os/file.h"

namespace telquel {

// A file of /proc or /sys. In a host's own locale, "200000 100000" might be read as one number.
inline std::ifstream open_kernel_file(const Path& path) {
  std::ifstream file;
  file.imbue(std::locale::classic());
  file.open(path);
  return file;
}

}  // namespace telquel
