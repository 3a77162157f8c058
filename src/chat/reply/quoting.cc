#include "chat/reply/quoting.h"

#include <algorithm>
#include <array>
#include <utility>

#include "chat/reply/call_markup.h"
#include "chat/reply/reply_text.h"

namespace telquel {

void Quoting::add(std::string_view content) {
  constexpr size_t kLongestTail = 48;
  for (const char c : content) {
    if (c != last_) end_run();
    const bool is_space = is_among(c, kJsonSpace);
    if (!is_space) tail_ += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    if (is_space && !tail_.ends_with(' ')) tail_ += ' ';
    if (tail_.size() > kLongestTail) tail_.erase(0, 1);
    follow_quotation(c);
    last_ = c;
    if (c == '`' || c == '~') ++run_;
    if (c == '\n') {
      if (open_run_ < kFence) open_run_ = 0;
      indent_ = 0;
      first_letter_ = '\0';
    } else if (first_letter_ == '\0') {
      if (is_space) indent_ += c == '\t' ? kCodeIndent : 1;
      if (!is_space) first_letter_ = c;
    }
  }
}

void Quoting::follow_quotation(char c) {
  using Pair = std::pair<std::string_view, std::string_view>;
  constexpr auto kMarks =
      std::to_array<Pair>({{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"「", "」"}, {"«", "»"}});
  const bool has_closed =
      std::exchange(may_have_closed_, false) && (last_ != '\'' || !is_among(c, kWordBytes));
  if (has_closed || (c == '\n' && first_letter_ == '\0')) closing_quote_ = {};
  // Quotation marks in code, or in a line of JSON, do not open or close a quotation in the prose.
  if (open_run_ > 0 || first_letter_ == '{') return;
  if (!closing_quote_.empty()) {
    may_have_closed_ = tail_.ends_with(closing_quote_);
    return;
  }
  // Straight after a word, an ASCII quote is an apostrophe or stands for inches.
  if (is_among(c, "\"'") && !is_among(last_, " \t\n(:") && (c == '\'' || static_cast<uint8_t>(last_) < 0x80))
    return;
  for (const auto& [opening, closing] : kMarks) {
    if (tail_.ends_with(opening)) closing_quote_ = closing;
  }
}

void Quoting::end_run() {
  const bool counts = run_ >= kFence || (run_ > 0 && last_ == '`');
  if (counts && open_run_ == 0) {
    open_run_ = run_;
    open_byte_ = last_;
  } else if (counts && last_ == open_byte_ && (open_run_ < kFence ? run_ == open_run_ : run_ >= open_run_)) {
    open_run_ = 0;
  }
  run_ = 0;
}

bool Quoting::in_code() const {
  Quoting settled = *this;
  settled.end_run();
  return settled.open_run_ > 0;
}

bool Quoting::in_sentence() const {
  if (first_letter_ == '\0') return false;
  return std::ranges::none_of(kFullStops, [this](std::string_view stop) { return ends_with(stop); });
}

bool Quoting::announces_example() const {
  constexpr auto kCues = std::to_array<std::string_view>(
      {"example:", "for example", "for instance", "e.g.", "would write", "would look", "例如"});
  const auto is_said = [this](std::string_view cue) { return tail_.find(cue) != std::string::npos; };
  return (ends_with(":") || ends_with("：")) && std::ranges::any_of(kCues, is_said);
}

bool Quoting::ends_with(std::string_view ending) const {
  return std::string_view(tail_).substr(0, tail_.find_last_not_of(' ') + 1).ends_with(ending);
}

}  // namespace telquel
