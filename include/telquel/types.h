#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace telquel {

using TokenId = int32_t;

enum class LogLevel { kInfo, kWarning };

// Callbacks for log messages and download progress. The library never prints; it calls these if they are set.
// Text may quote a model's files, so escape it before showing it in a terminal or a page.
struct Reporter {
  std::function<void(LogLevel level, std::string_view message)> log;
  // The progress of a download, in bytes. The last call for a file has done == total.
  std::function<void(std::string_view file, int64_t done, int64_t total)> progress;
};

}  // namespace telquel
