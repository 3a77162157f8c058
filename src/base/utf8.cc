#include "base/utf8.h"

#include <fmt/core.h>
#include <simdjson.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace telquel {
namespace {

// Decodes the first character of `text` into `code`. Returns its length, or a negative number if it is bad.
int64_t decode_character(std::string_view text, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
}

// Whether more bytes could make `start` a valid character. utf8proc does not distinguish a truncated sequence
// from an invalid one, so this appends the lowest and then the highest continuation byte. Every valid prefix
// accepts at least one of the two.
bool can_be_completed(std::string_view start) {
  return std::ranges::any_of(std::array{'\x80', '\xBF'}, [&](char continuation) {
    int32_t code = 0;
    return decode_character(std::string(start).append(3, continuation), code) > 0;
  });
}

}  // namespace

Utf8Char first_utf8_char(std::string_view text) {
  if (const auto lead = static_cast<uint8_t>(text[0]); lead < 0x80) return {Utf8Char::kValid, lead, 1};
  int32_t code = 0;
  if (const int64_t length = decode_character(text, code); length > 0)
    return {Utf8Char::kValid, static_cast<char32_t>(code), static_cast<size_t>(length)};
  size_t good = 0;
  while (good < text.size() && can_be_completed(text.substr(0, good + 1))) ++good;
  return {good == text.size() ? Utf8Char::kIncomplete : Utf8Char::kInvalid, kReplacementCharacter,
          std::max<size_t>(good, 1)};
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<char, 4> bytes{};
  text.append(bytes.data(),
              utf8proc_encode_char(static_cast<int32_t>(code), reinterpret_cast<uint8_t*>(bytes.data())));
}

size_t find_invalid_utf8(std::string_view text) {
  // simdjson's validator is vectorised, but does not say where the fault is.
  if (simdjson::validate_utf8(text)) return std::string_view::npos;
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
