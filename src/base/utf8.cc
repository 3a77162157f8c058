#include "base/utf8.h"

#include <fmt/core.h>

#include <cstdint>

namespace telquel {

Utf8Char first_utf8_char(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {Utf8Char::kValid, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Char::kInvalid, kReplacementCharacter, 1};

  const size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  // The second byte's range rules out overlong forms, surrogates and anything past U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;

  char32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if (i == text.size()) return {Utf8Char::kIncomplete, kReplacementCharacter, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {Utf8Char::kInvalid, kReplacementCharacter, i};
    code = (code << 6) | (byte & 0x3FU);
    low = 0x80;
    high = 0xBF;
  }
  return {Utf8Char::kValid, code, length};
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int trailing = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>((0xFF80U >> trailing) | (code >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU));
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Utf8Char c = first_utf8_char(text.substr(at));
    if (c.status != Utf8Char::kValid) return at;
    at += c.length;
  }
  return std::string_view::npos;
}

std::string escape_controls(std::string_view text, std::string_view keep) {
  std::string safe;
  while (!text.empty()) {
    const Utf8Char c = first_utf8_char(text);
    const bool control = c.code < 0x20 || (c.code >= 0x7F && c.code < 0xA0);
    if (control && keep.find(text[0]) == std::string_view::npos) {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned>(c.code));
    } else {
      append_utf8(safe, c.code);
    }
    text.remove_prefix(c.length);
  }
  return safe;
}

}  // namespace telquel
