#include "base/error.h"

#include <array>

#include "base/utf8.h"

namespace telquel {

void log_info(const Reporter& reporter, std::string_view message) {
  if (reporter.log) reporter.log(LogLevel::kInfo, message);
}

void log_warning(const Reporter& reporter, std::string_view message) {
  if (reporter.log) reporter.log(LogLevel::kWarning, message);
}

void refuse_unless_forced(bool force, const Reporter& reporter, ErrorCode code, std::string_view problem) {
  if (!force) fail(code, "{} (--force goes on regardless)", problem);
  log_warning(reporter, problem);
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"kB", "MB", "GB", "TB", "PB", "EB"};
  double value = static_cast<double>(bytes) / 1000;
  size_t unit = 0;
  for (; value >= 999.95; ++unit) value /= 1000;
  return fmt::format("{:.1f} {}", value, kUnits.at(unit));
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 160;
  return fmt::format("'{}{}'", escape_controls(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

}  // namespace telquel
