#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace telquel::jinja {

struct Token {
  enum Kind { kText, kOpenPrint, kOpenTag, kClose, kName, kString, kInteger, kFloat, kSymbol, kEnd };

  Kind kind;
  std::string text;  // a string's escapes are decoded, and a number has no underscores
  int line;
};

// Lexes a template with Jinja's trim_blocks and lstrip_blocks on, and drops comments. The last token is kEnd.
std::vector<Token> tokenize(std::string_view source);

[[noreturn]] void syntax_error(int line, std::string_view reason, ErrorCode code = ErrorCode::kBadFile);

}  // namespace telquel::jinja
