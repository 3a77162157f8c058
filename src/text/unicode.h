#pragma once

#include <string>
#include <string_view>

// Every text here must be valid UTF-8.
namespace telquel {

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };

std::string to_normal_form(std::string_view text, NormalForm form);
std::string to_lowercase(std::string_view text);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

// Whether a letter, mark, digit or connector such as '_' is at that end of `text`.
bool starts_with_word(std::string_view text);
bool ends_with_word(std::string_view text);

}  // namespace telquel
