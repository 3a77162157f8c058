#pragma once

#include <string_view>

#include "chat/reply/reply_text.h"

namespace telquel {

// Follows a reply's Markdown far enough to tell where markup would be shown, and not meant.
class Quoting {
 public:
  void add(std::string_view content) {
    for (const char c : content) {
      if (c != last_) end_run();
      last_ = c;
      if (c == '`' || c == '~') ++run_;
      if (c == '\n') {
        if (open_run_ < kFence) open_run_ = 0;
        indent_ = 0;
        last_letter_ = '\0';
      } else if (!is_among(c, kJsonSpace)) {
        last_letter_ = c;
      } else if (last_letter_ == '\0') {
        indent_ += c == '\t' ? kCodeIndent : 1;
      }
    }
  }

  // Between backticks, or in a fenced block.
  bool in_code() const {
    Quoting settled = *this;
    settled.end_run();
    return settled.open_run_ > 0;
  }

  // In an indented block, or after words that have not ended their sentence.
  bool in_line() const {
    if (last_letter_ == '\0') return indent_ >= kCodeIndent;
    return !is_among(last_letter_, ".!?");
  }

 private:
  static constexpr int64_t kFence = 3, kCodeIndent = 4;

  void end_run() {
    const bool counts = run_ >= kFence || (run_ > 0 && last_ == '`');
    if (counts && open_run_ == 0) {
      open_run_ = run_;
      open_byte_ = last_;
    } else if (counts && last_ == open_byte_ &&
               (open_run_ < kFence ? run_ == open_run_ : run_ >= open_run_)) {
      open_run_ = 0;
    }
    run_ = 0;
  }

  char last_ = '\0', last_letter_ = '\0';  // the second is of this line, and no space
  int64_t indent_ = 0;
  int64_t run_ = 0;       // of backticks or tildes, up to here
  int64_t open_run_ = 0;  // that opened the code
  char open_byte_ = '\0';
};

}  // namespace telquel
