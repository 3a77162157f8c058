#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/reply/call_block.h"
#include "chat/reply/quoting.h"

namespace telquel {

// The texts at which a format's calls may begin, and how far each is believed where it stands.
class CallOpeners {
 public:
  CallOpeners() = default;
  CallOpeners(const ReplyFormat& format, const CallMarkup& markup);

  // Each starts with the line breaks that the format puts before it, if it has them. An index below is of
  // these.
  const std::vector<std::string>& texts() const { return texts_; }

  // Whether some of the format's own markup comes next.
  Found comes_next(const ReplyText& text) const;

  // For content that starts without any such markup. Nothing while more text could change the answer.
  std::optional<CallBlock::Terms> terms_at_start(const ReplyText& text) const;

  // Nothing if the opener is only text there. `quoting` has seen the content before it.
  std::optional<CallBlock::Terms> terms_in_content(size_t index, Quoting quoting) const;

  // For an opener that may be a draft or an example, as any in reasoning may.
  CallBlock::Terms terms_on_trial(size_t index) const;

 private:
  enum class Kind {
    kMarker,    // the format's own opener
    kInnerTag,  // its own markup, where the model has left the opener out
    kLine,      // a line that starts as JSON or a tag does
  };

  void add(Kind kind, const std::string& text, int fewest_newlines);

  CallStyle style_ = CallStyle::kNone;
  int newlines_before_ = 0;
  std::vector<std::string> texts_;
  std::vector<Kind> kinds_;
};

}  // namespace telquel
