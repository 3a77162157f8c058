#include "base/available_memory.h"

#include <fstream>
#include <string>

namespace telquel {

int64_t memory_available() {
  std::ifstream info("/proc/meminfo");
  for (std::string word; info >> word;) {
    int64_t kibibytes = 0;
    if (word == "MemAvailable:" && info >> kibibytes) return kibibytes * 1024;
  }
  return INT64_MAX;
}

}  // namespace telquel
