#pragma once

#include <string>
#include <string_view>

namespace telquel {

struct Pcre2Source {
  std::string text;
  bool uses_categories = false;  // \p, \s, \w and the like, whose meaning depends on the Unicode version
};

// Translates a pattern from Oniguruma's syntax, which tokenizer files use, to PCRE2's. Throws kUnsupported
// for a construct that it cannot translate.
Pcre2Source translate_oniguruma(std::string_view regex);

}  // namespace telquel
