#include "jinja/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

namespace telquel::jinja {
namespace {

using Code = utf8proc_int32_t;

enum class Case { kLower, kUpper, kTitle };

int category(char32_t code) { return utf8proc_category(static_cast<Code>(code)); }

bool is_in(char32_t code, int first, int last) { return category(code) >= first && category(code) <= last; }

bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0U) == 0x80; }

bool is_ignored_by_case(char32_t code) {
  return category(code) == UTF8PROC_CATEGORY_MN || category(code) == UTF8PROC_CATEGORY_ME ||
         category(code) == UTF8PROC_CATEGORY_CF || category(code) == UTF8PROC_CATEGORY_LM ||
         category(code) == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:·‘’").find(code) != std::u32string_view::npos;
}

bool ends_word(std::string_view text, Character c) {
  Character before = c;
  do {
    if (before.begin == 0) return false;
    before = character_before(text, before.begin);
  } while (is_ignored_by_case(before.code));
  if (!is_cased(before.code)) return false;
  while (c.end < text.size()) {
    c = character_at(text, c.end);
    if (!is_ignored_by_case(c.code)) return !is_cased(c.code);
  }
  return true;
}

std::string lowered(std::string_view text, const Character& c) {
  if (c.code == U'İ') return "i\u0307";
  if (c.code == U'Σ' && ends_word(text, c)) return "ς";
  std::string result;
  append_utf8(result, utf8proc_tolower(static_cast<Code>(c.code)));
  return result;
}

// Converts a letter to upper or title case. utf8proc lacks the mappings that give several characters, such as
// ß to SS, so those are derived by upper-casing the letter's case folding.
std::string raised(char32_t letter, Case wanted) {
  const auto code = static_cast<Code>(letter);
  const auto raise = wanted == Case::kTitle ? utf8proc_totitle : utf8proc_toupper;
  std::array<Code, 4> parts{};
  auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  const bool has_title =
      wanted == Case::kTitle && letter != U'ß' && (raise(code) != code || !is_lower(letter));
  if (count < 2 || is_upper(letter) || has_title) {
    parts[0] = code;
    count = 1;
  }
  std::string result;
  for (int at = 0; at < count; ++at) {
    append_utf8(result, at == 0 || wanted == Case::kUpper ? raise(parts[at]) : parts[at]);
  }
  return result;
}

Case case_for(Casing casing, const Character& c, char32_t previous) {
  const bool starts_word =
      is_space(previous) || std::u32string_view(U"-({[<").find(previous) != std::u32string_view::npos;
  switch (casing) {
    case Casing::kUpper:
      return Case::kUpper;
    case Casing::kSwap:
      return is_lower(c.code) ? Case::kUpper : Case::kLower;
    case Casing::kCapitalize:
      return c.begin == 0 ? Case::kTitle : Case::kLower;
    case Casing::kTitle:
      return is_cased(previous) ? Case::kLower : Case::kTitle;
    case Casing::kTitleWords:
      return starts_word ? Case::kUpper : Case::kLower;
    default:
      return Case::kLower;
  }
}

}  // namespace

bool is_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F) || code == 0x85 ||
         is_in(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_printable(char32_t code) {
  return code == ' ' || is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}
bool is_letter(char32_t code) { return is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_decimal(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }
bool is_numeral(char32_t code) { return is_in(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }
bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }
bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }
bool is_cased(char32_t code) { return is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

Character character_at(std::string_view text, size_t begin) {
  Sandbox::spend(1);
  const Utf8Char c = first_utf8_char(text.substr(begin));
  return {c.code, begin, begin + c.length};
}

Character character_before(std::string_view text, size_t end) {
  size_t begin = end - 1;
  while (begin > 0 && is_continuation(text[begin])) --begin;
  return character_at(text, begin);
}

int64_t count_characters(std::string_view text) {
  Sandbox::spend(text.size() / 32);
  return std::ssize(text) - std::ranges::count_if(text, is_continuation);
}

size_t offset_of(std::string_view text, int64_t index) {
  size_t at = index < 0 ? text.size() : 0;
  const size_t start = at;
  for (; index > 0 && at < text.size(); --index) {
    do ++at;
    while (at < text.size() && is_continuation(text[at]));
  }
  for (; index < 0 && at > 0; ++index) {
    do --at;
    while (at > 0 && is_continuation(text[at]));
  }
  Sandbox::spend((std::max(at, start) - std::min(at, start)) / 16);
  return at;
}

Text change_case(const Text& text, Casing casing) {
  Text result;
  char32_t previous = ' ';
  for_each_character(text.view(), [&](const Character& c) {
    const Case wanted = case_for(casing, c, std::exchange(previous, c.code));
    result.append(wanted == Case::kLower ? lowered(text.view(), c) : raised(c.code, wanted),
                  text.origin_at(c.begin));
  });
  return result;
}

}  // namespace telquel::jinja
