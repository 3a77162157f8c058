#pragma once

#include <memory>
#include <string>

namespace telquel::cli {

struct Line {
  enum class Status { kRead, kInterrupted, kEnded };
  Status status;
  std::string text;  // without its line ending
};

// Reads standard input one line at a time.
class LineReader {
 public:
  virtual ~LineReader() = default;
  virtual Line read(std::string prompt) = 0;
};

// Makes a reader for a terminal, with line editing and history, which draws on standard error. Ctrl-C does
// not end the program while the reader exists.
std::unique_ptr<LineReader> make_line_editor();

// Makes a reader for a pipe or a file, which prints no prompts.
std::unique_ptr<LineReader> make_plain_reader();

// Throws if a message is too long. The exception is not an Error, so it ends the whole chat. Otherwise the
// unread rest of the message would be taken for new messages.
void check_message_length(size_t bytes);

}  // namespace telquel::cli
