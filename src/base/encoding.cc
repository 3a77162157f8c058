#include "base/encoding.h"

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"

namespace telquel {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
constexpr std::string_view kLittleEndianMark = "\xFF\xFE";
constexpr std::string_view kBigEndianMark = "\xFE\xFF";

bool has_utf16_mark(std::string_view bytes) {
  return bytes.starts_with(kLittleEndianMark) || bytes.starts_with(kBigEndianMark);
}

// `bytes` must start with a UTF-16 byte-order mark.
std::string utf16_to_utf8(std::string_view bytes, std::string_view origin) {
  const bool big_endian = bytes.starts_with(kBigEndianMark);
  const auto unit = [&](size_t at) -> char32_t {
    if (at + 1 >= bytes.size())
      fail(ErrorCode::kBadFile, "{} ends inside a UTF-16 character; save it as UTF-8", origin);
    const auto first = static_cast<uint8_t>(bytes[at]);
    const auto second = static_cast<uint8_t>(bytes[at + 1]);
    return big_endian ? (first << 8) | second : (second << 8) | first;
  };
  std::string text;
  for (size_t at = 2; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >= 0xD800 && code < 0xDC00 && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code - 0xD800) << 10) + (unit(at) - 0xDC00);
    } else if (code >= 0xD800 && code < 0xE000) {
      fail(ErrorCode::kBadFile, "{} is not valid UTF-16; save it as UTF-8", origin);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::string decode_text(std::string bytes, std::string_view origin) {
  if (has_utf16_mark(bytes)) bytes = utf16_to_utf8(bytes, origin);
  // There may be several byte-order marks, if a tool read the first as text and then added its own.
  size_t marks = 0;
  while (std::string_view(bytes).substr(marks).starts_with(kUtf8Mark)) marks += kUtf8Mark.size();
  bytes.erase(0, marks);
  if (const size_t zero = bytes.find('\0'); zero != std::string::npos) {
    fail(ErrorCode::kBadFile,
         "{} has a zero byte in line {}, so it is binary, damaged, UTF-32, or UTF-16 without a byte-order "
         "mark; save it as UTF-8 text",
         origin, 1 + std::ranges::count(std::string_view(bytes).substr(0, zero), '\n'));
  }
  return bytes;
}

std::string_view without_byte_order_mark(std::string_view start, std::string_view origin) {
  if (has_utf16_mark(start) || start.find('\0') < 2)
    fail(ErrorCode::kBadFile, "{} is UTF-16 or UTF-32; convert it to UTF-8", origin);
  while (start.starts_with(kUtf8Mark)) start.remove_prefix(kUtf8Mark.size());
  return start;
}

}  // namespace telquel
