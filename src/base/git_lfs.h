#pragma once

#include <string_view>

#include "base/error.h"

namespace telquel {

// Whether `bytes` is a Git LFS pointer: the stub that replaces a large file in a clone made without Git LFS.
inline bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with("version https://git-lfs"); }

inline void refuse_lfs_pointer(std::string_view bytes, std::string_view origin) {
  if (!is_lfs_pointer(bytes)) return;
  fail(ErrorCode::kBadFile, "{} is a Git LFS pointer, not the file; run `git lfs pull` in its folder",
       origin);
}

}  // namespace telquel
