#pragma once

#include <fstream>
#include <locale>

#include "base/os/file.h"

namespace telquel {

// Opens a file of /proc or /sys in the "C" locale. In the host program's locale, "200000 100000" might be
// read as one number.
inline std::ifstream open_kernel_file(const Path& path) {
  std::ifstream file;
  file.imbue(std::locale::classic());
  file.open(path);
  return file;
}

}  // namespace telquel
