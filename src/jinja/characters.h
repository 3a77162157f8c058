#pragma once

#include <cstdint>
#include <string_view>

#include "base/utf8.h"
#include "jinja/text.h"

// Unicode character classes, lengths and case conversion, as Python defines them.
namespace telquel::jinja {

bool is_space(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_decimal(char32_t code);
bool is_numeral(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_cased(char32_t code);

struct Character {
  char32_t code;
  size_t begin, end;  // in bytes
};

Character character_at(std::string_view text, size_t begin);
Character character_before(std::string_view text, size_t end);

template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (Character c{}; c.end < text.size();) visit(c = character_at(text, c.end));
}

int64_t count_characters(std::string_view text);

// Returns the byte offset of the character at `index`. As in a Python slice, a negative index counts from the
// end, and one that is out of range is clamped.
size_t offset_of(std::string_view text, int64_t index);

enum class Casing {
  kLower,
  kUpper,
  kSwap,
  kCapitalize,
  kTitle,       // Python's: a word is a run of cased letters
  kTitleWords,  // Jinja's: a word follows a space, a hyphen or an opening bracket
};

Text change_case(const Text& text, Casing casing);

}  // namespace telquel::jinja
