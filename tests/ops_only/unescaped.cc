// The cross-compiled op suite has no utf8proc (see cmake/OpsOnly.cmake). Its error messages quote only the
// tests' own text, which needs no escaping.

#include "base/utf8.h"

std::string telquel::escape_controls(std::string_view text, std::string_view /*keep*/) {
  return std::string(text);
}
