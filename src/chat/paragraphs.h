#pragma once

#include <string>
#include <string_view>

namespace telquel {

// Appends a paragraph, after a blank line unless either text is empty. The parts of a message, and merged
// messages, are joined this way.
inline void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

}  // namespace telquel
