#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "chat/reply/tag.h"

namespace telquel {

// Finds the end of an argument's value in Qwen's XML or DeepSeek's DSML. Nothing in a value is escaped, so
// the value may contain the format's own tags, and its closing tag may be misspelt or absent.
//
// A tag that could end the value is therefore only a *candidate*, until the next parameter tag has been read.
// If that next tag is a *stray* closing tag, with no opening tag to match, the candidate was plain text and
// the value continues.
class TaggedValue {
 public:
  // `is_awaited` says whether a key could be the call's next argument. For `is_trial`, see CallBlock.
  TaggedValue(Tag opener, std::function<bool(const std::string&)> is_awaited, bool is_trial)
      : opener_(std::move(opener)), is_awaited_(std::move(is_awaited)), is_trial_(is_trial) {}

  // Appends to `value` the text that certainly belongs to it, and consumes the closing tag once that is
  // found. Never returns Step::kOn.
  Step read(ReplyText& text, std::string& value);

  // After read() is done: the position of a later parameter tag that is outside any call or is plain XML.
  // Such a tag suggests that the value really extends further.
  std::optional<size_t> loose_tag() const { return candidate_ ? candidate_->loose_tag : std::nullopt; }

  // After read() is done: whether the call's closing tag came without a closing tag for the value.
  bool is_left_open() const {
    return candidate_ && candidate_->verdict == Verdict::kComesAfter && candidate_->tag.closes;
  }

 private:
  // How a tag relates to the value: undecided, part of its text, its closing tag, or the markup after it.
  enum class Verdict { kNotYet, kText, kCloses, kComesAfter };

  // A tag that may end the value, and the state of the look-ahead search that confirms it. Offsets are
  // relative to the text's position, which stays before the tag until the tag is confirmed or rejected.
  struct Candidate {
    Verdict verdict;
    Tag tag;
    size_t start, end;
    bool is_flush;  // the tag is placed exactly as the format places it, with no indentation
    // The tag may be quoted inside the value: it opens an argument or closes XML that the value opened, and
    // the search has not passed the end of the call.
    bool may_be_quoted;
    size_t searched;           // how far the search for the next parameter tag has got
    int64_t depth;             // the number of parameter tags open at `searched`
    bool starts_line = false;  // only indentation lies between a line break and `searched`
    bool left_block = false;   // the search has passed a tag such as </tool_call>
    // Only white space lies between `searched` and the candidate, or the opening tag of a call.
    bool expects_argument = true;
    bool is_damaged = false;          // the search has passed an opening tag that is too damaged to be read
    std::optional<size_t> loose_tag;  // see loose_tag()
  };

  // These two classify `tag`, which ends `end` bytes ahead, by its spelling and by the tags next to it.
  Verdict judge_opener(const ReplyText& text, const Tag& tag, size_t end, bool starts_line);
  Verdict judge_closer(const ReplyText& text, const Tag& tag, size_t end, bool is_flush,
                       std::string_view value);

  Verdict settle_candidate(const ReplyText& text);
  Found find_stray_closer(const ReplyText& text);

  bool is_own(const Tag& tag) const;
  Found ends_line(const ReplyText& text, size_t offset) const;
  Found leads_on(const ReplyText& text, size_t offset) const;
  Found ends_calls(const ReplyText& text, size_t offset, bool after_block) const;

  Tag opener_;
  std::function<bool(const std::string&)> is_awaited_;
  bool is_trial_;
  std::optional<bool> has_own_lines_;  // a line break follows the opening tag, as Qwen's template writes it
  bool quotes_markup_ = false;    // the value contains the format's tags, so only its own closing tag ends it
  bool holds_parameter_ = false;  // the value contains an opening parameter tag, in any spelling
  bool mentions_opener_ = false;  // the last such tag was inside a sentence, and may never be closed
  int64_t quoted_parameters_ = 0;  // the number of the format's parameter tags open inside the value
  // The number of plain XML <parameter name="a"> tags open inside the value. They close as Qwen's tags do.
  int64_t open_xml_ = 0;
  std::optional<Candidate> candidate_;
  size_t text_until_ = 0;  // the position of the last stray closing tag; every tag before it is text
};

}  // namespace telquel
