#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace telquel {

// Tracks a reply's prose and Markdown, to tell whether a tool call that starts next is a real call or only
// quoted for the reader.
class Quoting {
 public:
  void add(std::string_view content);

  // Whether the text so far ends between backticks, or inside a fenced code block.
  bool in_code() const;

  // Whether the current line starts with ">".
  bool in_block_quote() const { return first_letter_ == '>'; }

  // Whether a quotation mark is still open in this paragraph.
  bool in_quotation() const { return !closing_quote_.empty() && !may_have_closed_; }

  // Whether the current line has text that does not end with a full stop or the like.
  bool in_sentence() const;

  // Whether in_sentence() holds, or the current line is only the indentation of a Markdown code block.
  bool in_line() const { return in_sentence() || (first_letter_ == '\0' && indent_ >= kCodeIndent); }

  // Whether the text so far ends with a lead-in such as "for example:".
  bool announces_example() const;

  // Whether the text ends with `ending`, apart from white space.
  bool ends_with(std::string_view ending) const;

 private:
  static constexpr int64_t kFence = 3, kCodeIndent = 4;

  void end_run();
  void follow_quotation(char c);

  char last_ = '\n';
  char first_letter_ = '\0';  // the line's first byte that is not white space
  std::string tail_;          // the last few words in lower case, with one space for any white space
  int64_t indent_ = 0;
  int64_t run_ = 0;       // the length of the run of backticks or tildes that ends here
  int64_t open_run_ = 0;  // the length of the run that opened the code, or 0 outside code
  char open_byte_ = '\0';
  std::string_view closing_quote_;  // the mark that will end the quotation; empty outside one
  bool may_have_closed_ = false;    // the last byte closed the quotation, unless it was an apostrophe
};

}  // namespace telquel
