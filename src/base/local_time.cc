#include "base/local_time.h"

#include <array>
#include <ctime>

#include "base/error.h"

namespace telquel {

std::string format_local_time(std::string_view format) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  std::array<char, 4096> text{};
  const std::string padded = fmt::format(" {}", format);  // so that a length of 0 can only mean an overflow
  const size_t length = std::strftime(text.data(), text.size(), padded.c_str(), &parts);
  if (length == 0) fail(ErrorCode::kInvalidArgument, "the time format {} writes too much", quote(format));
  return {text.data() + 1, length - 1};
}

}  // namespace telquel
