#pragma once

#include <string>
#include <string_view>

namespace telquel {

struct Pcre2Source {
  std::string text;
  bool uses_categories = false;  // \p, \s, \w and the like, whose meaning depends on the Unicode version
};

// Tokenizer files are written for Oniguruma. Respells what PCRE2 would read differently, and throws
// kUnsupported for what it cannot express.
Pcre2Source translate_oniguruma(std::string_view regex);

}  // namespace telquel
