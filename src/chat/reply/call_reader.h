#pragma once

#include <memory>

#include "chat/reply/call_markup.h"
#include "chat/reply/reply_builder.h"
#include "chat/reply/reply_text.h"

namespace telquel {

// What the readers of one reply share.
struct Reading {
  ReplyBuilder reply;
  ReplyFormat format;
  Markers markers;
  CallMarkup markup;
  ReplyText text;
};

// Reads the calls that start at one place. Where they stop making sense it stops too, and what it has not
// reported becomes content.
class CallReader {
 public:
  virtual ~CallReader() = default;

  // Returns true once it has no more to read, as it does when the text has ended.
  bool read();

 protected:
  enum class Step { kOn, kWait, kDone };

  // The calls' markup began at `start`.
  CallReader(Reading& reading, size_t start) : reading_(reading), reported_(start) {}

  virtual Step step() = 0;

  // All that was taken so far is accounted for.
  void commit() { reported_ = reading_.text.position(); }

  Step give_up();

  // Takes `literal`, or gives up.
  Step expect(std::string_view literal);

  Reading& reading_;

 private:
  size_t reported_;
};

// {"name": ..., "arguments": ...}, a list of those, or Mistral's name and arguments.
std::unique_ptr<CallReader> make_json_call_reader(Reading& reading, size_t start);

// DSML and Qwen's XML, which have a tag for each argument.
std::unique_ptr<CallReader> make_tag_call_reader(Reading& reading, size_t start);

}  // namespace telquel
