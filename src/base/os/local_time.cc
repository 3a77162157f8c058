#include "base/os/local_time.h"

#include <array>
#include <clocale>
#include <ctime>
#include <new>

#include "base/error.h"

namespace telquel {

std::string format_local_time(std::string_view format) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  std::array<char, 4096> text{};
  // strftime returns 0 both for an empty result and on overflow. A leading space rules out the first.
  const std::string padded = fmt::format(" {}", format);
  // Use the "C" locale, whatever locale the host program has set.
  static const locale_t kPlain = ::newlocale(LC_ALL_MASK, "C", nullptr);
  if (kPlain == nullptr) throw std::bad_alloc();
  const size_t length = ::strftime_l(text.data(), text.size(), padded.c_str(), &parts, kPlain);
  if (length == 0) fail(ErrorCode::kInvalidArgument, "the time format {} writes too much", quote(format));
  return {text.data() + 1, length - 1};
}

}  // namespace telquel
