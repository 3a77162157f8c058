#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace telquel {

inline constexpr char32_t kReplacementCharacter = 0xFFFD;

struct Utf8Char {
  enum Status { kValid, kInvalid, kIncomplete };  // kIncomplete: the text ends inside the character
  Status status;
  char32_t code;  // U+FFFD unless valid
  size_t length;  // bytes to step over; for a bad character, Unicode's "maximal subpart"
};

// The character at the start of `text`, which must not be empty.
Utf8Char first_utf8_char(std::string_view text);

void append_utf8(std::string& text, char32_t code);

// The offset of the first byte that is not valid UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);

// Makes text safe for a terminal: control characters, except those in `keep`, become visible escapes
// such as \x1b, and invalid bytes become U+FFFD.
std::string escape_controls(std::string_view text, std::string_view keep = "");

}  // namespace telquel
