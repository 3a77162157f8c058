#pragma once

#include <functional>
#include <string_view>

#include "chat/reply/tag.h"

namespace telquel {

// Finds the end of a value that stands between tags. Nothing in it is escaped, so it may hold tags of its
// own, while its closing tag may be misspelt or absent. A tag ends it only where what comes next bears that
// out.
class TaggedValue {
 public:
  // `is_awaited` says whether a key could be that of the call's next argument.
  TaggedValue(Tag opener, std::function<bool(const std::string&)> is_awaited)
      : opener_(std::move(opener)), is_awaited_(std::move(is_awaited)) {}

  // Appends all that is sure to be a part of the value, and takes its closing tag. Never gives Step::kOn.
  Step read(ReplyText& text, std::string& value);

 private:
  enum class Verdict { kNotYet, kText, kCloses, kComesAfter };

  // Of `tag`, which ends `end` bytes ahead.
  Verdict judge_opener(const ReplyText& text, const Tag& tag, size_t end, bool starts_line);
  Verdict judge_closer(const ReplyText& text, const Tag& tag, size_t end, bool is_flush,
                       std::string_view value);

  bool is_own(const Tag& tag) const;
  Found leads_on(const ReplyText& text, size_t offset) const;
  Found ends_calls(const ReplyText& text, size_t offset, bool after_block) const;

  Tag opener_;
  std::function<bool(const std::string&)> is_awaited_;
  std::optional<bool> has_own_lines_;  // as Qwen's values have
  bool quotes_markup_ = false;         // after which only its own closing tag ends it
  bool mentions_opener_ = false;       // inside a line, where it need not be closed
  int64_t quoted_parameters_ = 0;      // that are open
};

}  // namespace telquel
