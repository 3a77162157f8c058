#include "tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"

namespace telquel {
namespace {

using Code = utf8proc_int32_t;

const utf8proc_property_t& property(char32_t code) { return *utf8proc_get_property(static_cast<Code>(code)); }

Utf8Char last_char(std::string_view text) {
  size_t at = text.size() - 1;
  while (at > 0 && (static_cast<uint8_t>(text[at]) & 0xC0U) == 0x80) --at;
  return first_utf8_char(text.substr(at));
}

bool is_space(char32_t code) {
  const int category = property(code).category;
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word(char32_t code) {
  const int category = property(code).category;
  const bool joiner = code == 0x200C || code == 0x200D;
  const bool enclosed_letter = (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
                               (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

std::vector<Code> decompose(std::string_view text, bool compatible) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::vector<Code> codes;
  // U+FDFA has the longest decomposition, 18 code points, and Unicode guarantees that none will be longer.
  std::array<Code, 18> parts{};
  while (!text.empty()) {
    const Utf8Char c = first_utf8_char(text);
    const auto count =
        utf8proc_decompose_char(static_cast<Code>(c.code), parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(c.length);
  }
  return codes;
}

// Puts combining marks in canonical order. utf8proc's own reordering is quadratic in the length of a run.
void order_marks(std::vector<Code>& codes) {
  const auto combining_class = [](Code code) { return utf8proc_get_property(code)->combining_class; };
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::ranges::find(run, codes.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end == run ? end + 1 : end;
  }
}

void append_codes(std::string& text, std::span<const Code> codes) {
  for (const Code code : codes) append_utf8(text, static_cast<char32_t>(code));
}

void append_composed(std::string& text, std::span<Code> codes) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  // utf8proc wrongly drops this code point after a Hangul syllable, so the text is split before it.
  constexpr Code kSwallowedVowel = 0x11A7;
  while (!codes.empty()) {
    const auto length = std::find(codes.begin() + 1, codes.end(), kSwallowedVowel) - codes.begin();
    append_codes(text, codes.first(utf8proc_normalize_utf32(codes.data(), length, kOptions)));
    codes = codes.subspan(length);
  }
}

}  // namespace

void require_utf8(std::string_view text) {
  if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
    fail(ErrorCode::kInvalidArgument,
         "the text is not valid UTF-8 at byte offset {} (0x{:02X}); convert it to UTF-8", offset,
         static_cast<uint8_t>(text[offset]));
  }
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, [](char c) { return static_cast<uint8_t>(c) < 0x80; }))
    return std::string(text);
  std::vector<Code> codes = decompose(text, form == NormalForm::kNfkc || form == NormalForm::kNfkd);
  order_marks(codes);
  std::string normal;
  if (form == NormalForm::kNfc || form == NormalForm::kNfkc) {
    append_composed(normal, codes);
  } else {
    append_codes(normal, codes);
  }
  return normal;
}

std::string to_lowercase(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const Utf8Char c = first_utf8_char(text);
    append_utf8(lower, static_cast<char32_t>(utf8proc_tolower(static_cast<Code>(c.code))));
    if (c.code == U'İ') append_utf8(lower, 0x307);  // the one letter whose lower case is two characters
    text.remove_prefix(c.length);
  }
  return lower;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_space(first_utf8_char(text).code))
    text.remove_prefix(first_utf8_char(text).length);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(last_char(text).code)) text.remove_suffix(last_char(text).length);
  return text;
}

bool starts_with_word(std::string_view text) { return !text.empty() && is_word(first_utf8_char(text).code); }

bool ends_with_word(std::string_view text) { return !text.empty() && is_word(last_char(text).code); }

}  // namespace telquel
