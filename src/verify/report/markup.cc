#include "verify/report/markup.h"

#include "base/utf8.h"

namespace telquel::verify {

std::string Markup::escape(std::string_view text) {
  std::string escaped;
  for (const char c : escape_controls(text)) {
    if (std::string_view("&<>\"'").find(c) == std::string_view::npos) {
      escaped += c;
    } else {
      escaped += fmt::format("&#{};", int{c});
    }
  }
  return escaped;
}

}  // namespace telquel::verify
