#include "chat/reply/reply_text.h"

#include "chat/reply/markers.h"

namespace telquel {

ReplyText::Found ReplyText::peek(std::string_view literal) const {
  if (literal.empty()) return Found::kNo;
  if (rest().starts_with(literal)) return Found::kYes;
  return !ended_ && literal.starts_with(rest()) ? Found::kNotYet : Found::kNo;
}

ReplyText::Found ReplyText::take(std::string_view literal) {
  const Found found = peek(literal);
  if (found == Found::kYes) advance(literal.size());
  return found;
}

bool ReplyText::skip(std::string_view bytes) {
  while (!rest().empty() && bytes.find(rest()[0]) != std::string_view::npos) ++position_;
  return ended_ || !rest().empty();
}

bool ReplyText::skip_until(std::string_view bytes) {
  while (!rest().empty() && bytes.find(rest()[0]) == std::string_view::npos && !Markers::is_marker(rest()[0]))
    ++position_;
  return ended_ || !rest().empty();
}

ReplyText::Run ReplyText::take_until(std::span<const std::string> stops) {
  const size_t start = position_;
  for (; position_ < text_.size(); ++position_) {
    for (size_t i = 0; i < stops.size(); ++i) {
      const Found found = peek(stops[i]);
      if (found == Found::kYes) return {since(start), i};
      if (found == Found::kNotYet) return {since(start)};
    }
  }
  return {since(start)};
}

}  // namespace telquel
