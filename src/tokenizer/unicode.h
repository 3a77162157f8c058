#pragma once

#include <string>
#include <string_view>

namespace telquel {

// Throws kInvalidArgument, with the offset, unless `text` is valid UTF-8, which all the other functions here
// require.
void require_utf8(std::string_view text);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };

std::string to_normal_form(std::string_view text, NormalForm form);
std::string to_lowercase(std::string_view text);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

// Whether `text` starts, or ends, with a word character: a letter, mark, digit or connector such as '_'.
bool starts_with_word(std::string_view text);
bool ends_with_word(std::string_view text);

}  // namespace telquel
