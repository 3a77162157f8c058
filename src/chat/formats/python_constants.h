#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace telquel {

// The string constants that a Python module assigns to its top-level names, found without running the module.
// A name is absent unless its last assignment is plain string literals, or a dict, list or tuple of them.
struct PythonConstants {
  using Strings = std::map<std::string, std::string, std::less<>>;

  Strings strings;
  std::map<std::string, Strings, std::less<>> dicts;
  std::map<std::string, std::vector<std::string>, std::less<>> lists;
};

// Throws kBadFile, naming `origin`, if `source` is not UTF-8 or ends inside a string or a bracket.
PythonConstants read_python_constants(std::string_view source, std::string_view origin);

// Decodes one escape of a Python string, and appends it to `text`. `rest` starts after the backslash, must
// not be empty, and is advanced past the escape. Returns false for \N{...}, and for an invalid code point.
bool append_python_escape(std::string_view& rest, std::string& text);

}  // namespace telquel
