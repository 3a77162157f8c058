#include "base/encoding.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "base/utf8.h"

namespace telquel {

std::string decode_text(std::string bytes, std::string_view origin) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string_view text = bytes;
  if (const size_t bad = std::min(find_invalid_utf8(text), text.find('\0')); bad != std::string_view::npos) {
    fail(ErrorCode::kBadFile, "{} is not UTF-8 text: line {} has the byte 0x{:02X}; save it as UTF-8", origin,
         1 + std::ranges::count(text.substr(0, bad), '\n'), static_cast<uint8_t>(text[bad]));
  }
  // A file may start with several byte-order marks, if a tool kept the first as text and added another.
  while (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  bytes.erase(0, bytes.size() - text.size());
  return bytes;
}

}  // namespace telquel
