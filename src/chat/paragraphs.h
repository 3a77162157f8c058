#pragma once

#include <string>
#include <string_view>

namespace telquel {

// How the parts of a message, and messages that are merged, are joined: by a blank line, unless one is empty.
inline void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

}  // namespace telquel
