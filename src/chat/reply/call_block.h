#pragma once

#include <memory>
#include <optional>

#include "chat/reply/call_reader.h"

namespace telquel {

// Reads the calls that start at one place, with the markup around and between them. Each may be in any
// format's notation. It stops where they stop making sense.
//
// Markup that might be an example or a draft is read on *trial*. Nothing is reported until the reply ends,
// and then only if it holds whole calls of offered tools and nothing else from here on.
class CallBlock {
 public:
  struct Terms {
    Callable callable;
    bool is_trial = false;
    bool needs_tag = false;    // a trial fails unless some marker or tag of calls turns up
    bool takes_fence = false;  // the calls may stand in a Markdown code block
    bool is_example = false;   // the trial always fails, and only finds where the markup ends
    bool in_sentence = false;  // the calls are a draft if the format's opener follows on a new line
  };

  CallBlock(Reading& reading, Terms terms);

  // Returns true once it has no more to read, as it does when the text has ended.
  bool read();

  // The start of the text that was read but not reported as calls: the block's own start if it gave none.
  size_t unreported() const { return unreported_; }

  // Where the call began that could not be read, if the block ended with one and did not report it.
  std::optional<size_t> broken_call() const { return broken_call_; }

 private:
  using State = Step (CallBlock::*)();

  Step go(State state) {
    state_ = state;
    return Step::kOn;
  }

  Step between_calls();
  Step read_fence();
  Step open_call(bool is_tag);
  Step read_call();
  Step read_broken_call();
  Step skip_echo();
  Step take_opening(size_t size);
  Step take_closing(size_t size);
  Step stop();
  void judge_trial();

  Reading& reading_;
  ReplyText& text_;
  const CallMarkup& markup_;
  Terms terms_;
  std::optional<ReplyBuilder> trial_;
  State state_ = &CallBlock::between_calls;
  std::unique_ptr<CallReader> call_;
  size_t start_, unreported_;
  size_t taken_;  // the end of the last thing that belongs to the block
  size_t call_start_ = 0;
  std::optional<size_t> broken_call_;
  size_t body_start_ = 0, echoed_ = 0;  // where the calls begin, and how many of their bytes are repeated
  bool has_calls_ = false, has_tag_ = false, in_list_ = false, in_fence_ = false;
  bool awaits_call_ = true;  // the last thing read was an opener or a separator
  bool is_closed_ = false;   // the last thing read was the block's closing tag or fence
};

}  // namespace telquel
