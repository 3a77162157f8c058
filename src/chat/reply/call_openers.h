#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply/call_block.h"
#include "chat/reply/quoting.h"

namespace telquel {

// The *openers* of a format: the strings at which a tool call may begin. Depending on the text before an
// opener, this class decides how strictly to parse the call (see CallBlock::Terms).
class CallOpeners {
 public:
  CallOpeners() = default;
  CallOpeners(const ReplyFormat& format, const CallMarkup& markup);

  // Each opener is listed with and without the line breaks that the format puts before it. The `index`
  // parameters below refer to this list.
  const std::vector<std::string>& texts() const { return texts_; }

  // Whether an opener comes next in `text`.
  Found comes_next(const ReplyText& text) const;

  // Returns the terms for calls at the very start of the content, with no opener before them. Returns nullopt
  // while more text could change the answer.
  std::optional<CallBlock::Terms> terms_at_start(const ReplyText& text) const;

  // Returns the terms for an opener in the content, or nullopt if the opener is plain text there. `quoting`
  // has seen the content before the opener.
  std::optional<CallBlock::Terms> terms_in_content(size_t index, Quoting quoting) const;

  // Like terms_in_content(), but for reasoning, where any call may be a draft and so is parsed as a trial.
  std::optional<CallBlock::Terms> terms_in_reasoning(size_t index, Quoting quoting) const;

 private:
  enum class Kind {
    kMarker,    // the format's normal opener, such as <tool_call>
    kInnerTag,  // the markup that follows that opener, for when the model omits it
    kLine,      // a line that starts with "{" or "<"
  };

  void add(Kind kind, const std::string& text, int fewest_newlines);
  std::string_view line_breaks(size_t index) const;
  bool is_block_quoted(const Quoting& quoting) const;
  CallBlock::Terms terms_on_trial(size_t index, const Quoting& quoting) const;

  CallStyle style_ = CallStyle::kNone;
  int newlines_before_ = 0;
  bool is_constrained_ = false;
  bool needs_answer_ = false;  // a call or JSON content is required, so reasoning alone is no reply
  std::vector<std::string> texts_;
  std::vector<Kind> kinds_;
};

}  // namespace telquel
