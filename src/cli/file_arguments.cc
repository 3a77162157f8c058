#include "cli/file_arguments.h"

#include "base/os/process.h"

namespace telquel::cli {

std::string rereadable(const std::string& path, int64_t limit) {
  if (std::error_code error; path != "/dev/stdin" && !std::filesystem::is_other(path, error)) return path;
  return copy_to_memory(read_file(path, limit));
}

}  // namespace telquel::cli
