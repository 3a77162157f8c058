#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "chat/reply/tag.h"

namespace telquel {

// Finds the end of an argument's value in Qwen's XML or DSML. Nothing in a value is escaped, so it may hold
// the format's own tags, while its closing tag may be misspelt or absent.
//
// A tag that could end the value is therefore only a candidate, until the next parameter tag has been read.
// If that is a closing tag which nothing opened, the value goes on to there, and the candidate was text.
class TaggedValue {
 public:
  // `is_awaited` says whether a key could be that of the call's next argument. `is_trial` is CallBlock's.
  TaggedValue(Tag opener, std::function<bool(const std::string&)> is_awaited, bool is_trial)
      : opener_(std::move(opener)), is_awaited_(std::move(is_awaited)), is_trial_(is_trial) {}

  // Appends all that is sure to be a part of the value, and takes its closing tag. Never gives Step::kOn.
  Step read(ReplyText& text, std::string& value);

  // Once the value is read: the position of a later parameter tag that is outside any call or is plain XML.
  std::optional<size_t> loose_tag() const { return candidate_ ? candidate_->loose_tag : std::nullopt; }

  // Once the value is read: whether the call closed before the value did.
  bool is_left_open() const {
    return candidate_ && candidate_->verdict == Verdict::kComesAfter && candidate_->tag.closes;
  }

 private:
  // What a tag is to the value: undecided, a part of it, its closing tag, or the markup that follows it.
  enum class Verdict { kNotYet, kText, kCloses, kComesAfter };

  // Its offsets count from the text's position, which stays before the tag until it is settled.
  struct Candidate {
    Verdict verdict;
    Tag tag;
    size_t start, end;
    bool is_flush;       // it stands where the format puts such a tag
    bool may_be_quoted;  // it opens an argument or closes the value's own XML, and the call is still open
    size_t searched;     // how far the search for the next parameter tag has got
    int64_t depth;       // the parameter tags that are open there
    bool starts_line = false;         // only indentation lies between a line break and there
    bool left_block = false;          // the search has passed a tag such as </tool_call>
    bool expects_argument = true;     // only space lies between the candidate, or a call's opener, and there
    bool is_damaged = false;          // the search has passed an opening tag that is too damaged to be read
    std::optional<size_t> loose_tag;  // see loose_tag()
  };

  // These judge `tag`, which ends `end` bytes ahead, by its spelling and by the tags next to it.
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
  bool quotes_markup_ = false;         // it holds the format's tags, so only its own closing tag can end it
  bool holds_parameter_ = false;       // it holds an opening parameter tag, in any spelling
  bool mentions_opener_ = false;       // the last such tag was inside a sentence, and may never be closed
  int64_t quoted_parameters_ = 0;      // the format's parameter tags that are open inside the value
  int64_t open_xml_ = 0;  // the same for plain XML's <parameter name="a">, which Qwen's closing tag fits
  std::optional<Candidate> candidate_;
  size_t text_until_ = 0;  // the position of the last stray closing tag; every tag before it is text
};

}  // namespace telquel
