#include "base/os/optional_file.h"

#include "base/error.h"

namespace telquel {

bool is_provided(const Path& path) {
  if (is_file(path)) return true;
  std::error_code error;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, error))) return false;
  if (std::filesystem::exists(path, error))
    fail(ErrorCode::kBadFile, "{} is not a regular file", path.string());
  fail(ErrorCode::kBadFile, "{} is a link that cannot be followed ({}); copy or download the file again",
       path.string(), error ? error.message() : "its target is missing");
}

}  // namespace telquel
