#include "base/utf8.h"

#include <vector>

#include "support/support.h"

namespace telquel::testing {
namespace {

// The examples are tables 3-8 to 3-11 of the Unicode Standard, which replace each maximal subpart by U+FFFD.
TEST(Utf8, ABadSequenceIsSplitAsUnicodeRecommends) {
  const auto lengths = [](std::string_view text) {
    std::vector<size_t> found;
    for (; !text.empty(); text.remove_prefix(found.back())) found.push_back(first_utf8_char(text).length);
    return found;
  };
  const std::vector<size_t> single_bytes(9, 1);
  EXPECT_EQ(lengths("\xC0\xAF\xE0\x80\xBF\xF0\x81\x82\x41"), single_bytes);  // overlong forms
  EXPECT_EQ(lengths("\xED\xA0\x80\xED\xBF\xBF\xED\xAF\x41"), single_bytes);  // surrogates
  EXPECT_EQ(lengths("\xF4\x91\x92\x93\xFF\x41\x80\xBF\x42"), single_bytes);  // past U+10FFFF
  EXPECT_EQ(lengths("\xE1\x80\xE2\xF0\x91\x92\xF1\xBF\x41"), (std::vector<size_t>{2, 1, 3, 2, 1}));
}

TEST(Utf8, EveryCharacterIsIncompleteUntilItsLastByte) {
  for (char32_t code = 0x80; code <= 0x10FFFF; code += 0x40) {
    if (code >= 0xD800 && code < 0xE000) continue;
    std::string text;
    append_utf8(text, code);
    ASSERT_EQ(first_utf8_char(text).code, code);
    for (text.pop_back(); !text.empty(); text.pop_back())
      ASSERT_EQ(first_utf8_char(text).status, Utf8Char::kIncomplete);
  }
  for (const char* never : {"\x80", "\xC1", "\xE0\x9F", "\xED\xA0", "\xF4\x90", "\xF5"})
    EXPECT_EQ(first_utf8_char(never).status, Utf8Char::kInvalid);
}

}  // namespace
}  // namespace telquel::testing
