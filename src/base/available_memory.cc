#include "base/available_memory.h"

#include <string>

#include "base/kernel_file.h"

namespace telquel {

int64_t memory_available() {
  std::ifstream info = open_kernel_file("/proc/meminfo");
  for (std::string word; info >> word;) {
    int64_t kibibytes = 0;
    if (word == "MemAvailable:" && info >> kibibytes) return kibibytes * 1024;
  }
  return INT64_MAX;
}

}  // namespace telquel
