#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply/call_block.h"
#include "chat/reply/quoting.h"

namespace telquel {

// The texts at which a format's calls may begin, and the terms on which each is read, given where it stands.
class CallOpeners {
 public:
  CallOpeners() = default;
  CallOpeners(const ReplyFormat& format, const CallMarkup& markup);

  // An opener is listed with and without the line breaks that the format puts before it. `index` below is a
  // place in this list.
  const std::vector<std::string>& texts() const { return texts_; }

  // Whether some of the format's own markup comes next.
  Found comes_next(const ReplyText& text) const;

  // For content that starts without any such markup. Nothing while more text could change the answer.
  std::optional<CallBlock::Terms> terms_at_start(const ReplyText& text) const;

  // Nothing if the opener is only text there. `quoting` has seen the content before it.
  std::optional<CallBlock::Terms> terms_in_content(size_t index, Quoting quoting) const;

  // The same in reasoning, where every call may be a draft and so is read on trial.
  std::optional<CallBlock::Terms> terms_in_reasoning(size_t index, Quoting quoting) const;

 private:
  enum class Kind {
    kMarker,    // the format's own opener
    kInnerTag,  // its own markup, where the model has left the opener out
    kLine,      // a line that starts as JSON or a tag does
  };

  void add(Kind kind, const std::string& text, int fewest_newlines);
  std::string_view line_breaks(size_t index) const;
  bool is_block_quoted(const Quoting& quoting) const;
  CallBlock::Terms terms_on_trial(size_t index, const Quoting& quoting) const;

  CallStyle style_ = CallStyle::kNone;
  int newlines_before_ = 0;
  bool is_constrained_ = false;
  bool needs_answer_ = false;  // the rules do not let a reply end with reasoning alone
  std::vector<std::string> texts_;
  std::vector<Kind> kinds_;
};

}  // namespace telquel
