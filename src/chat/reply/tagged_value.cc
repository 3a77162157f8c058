#include "chat/reply/tagged_value.h"

#include <utility>

namespace telquel {

Step TaggedValue::read(ReplyText& text, std::string& value) {
  if (!has_own_lines_) {
    const Found line = opener_.is_dsml ? Found::kNo : text.take("\n");
    if (line == Found::kNotYet) return Step::kWait;
    has_own_lines_ = line == Found::kYes;
  }
  while (!text.rest().empty()) {
    const bool breaks_line = text.at(0) == '\n';
    const std::optional<size_t> start = breaks_line ? text.look_past(1, " \t") : 0;
    const std::optional<Tag> tag = start ? peek_tag(text, *start) : std::nullopt;
    if (!tag) return Step::kWait;
    const size_t end = tag->kind == Tag::Kind::kNone ? 1 : *start + tag->size;
    const bool starts_line = breaks_line || value.empty() || !*has_own_lines_;
    const Verdict verdict = tag->kind == Tag::Kind::kNone ? Verdict::kText
                            : tag->closes ? judge_closer(text, *tag, end, starts_line && *start <= 1, value)
                                          : judge_opener(text, *tag, end, starts_line);
    if (verdict == Verdict::kNotYet) return Step::kWait;
    // What is left of a closing tag that lost its start is no part of the value, but where it begins is
    // unclear.
    if (verdict == Verdict::kComesAfter) return value.ends_with("parameter>") ? Step::kFailed : Step::kDone;
    // DSML puts no line break of its own before the closing tag.
    value += text.rest().substr(0, verdict == Verdict::kText ? end : opener_.is_dsml ? *start : 0);
    text.advance(end);
    if (verdict == Verdict::kCloses) return Step::kDone;
  }
  return Step::kWait;
}

// Whether it is spelt as the tags of this very call are.
bool TaggedValue::is_own(const Tag& tag) const {
  if (tag.is_dsml || opener_.is_dsml)
    return tag.is_dsml == opener_.is_dsml && tag.has_marker == opener_.has_marker;
  if (tag.kind == Tag::Kind::kBlock) return tag.word == "tool_call";
  const bool has_word =
      tag.word == opener_.word || tag.word == "parameter" || tag.word == "function" || tag.word == "invoke";
  return has_word && (tag.closes || tag.has_attribute == opener_.has_attribute) && !tag.is_empty;
}

TaggedValue::Verdict TaggedValue::judge_opener(const ReplyText& text, const Tag& tag, size_t end,
                                               bool starts_line) {
  if (!is_own(tag)) return Verdict::kText;
  if (tag.kind != Tag::Kind::kParameter) {
    quotes_markup_ = quotes_markup_ || starts_line;
    return Verdict::kText;
  }
  if (!starts_line && text.rest().size() == end && !text.ended()) return Verdict::kNotYet;
  const bool in_sentence = !starts_line && text.at(end) != '\n';
  if (!in_sentence && !quotes_markup_ && is_awaited_(tag.name)) return Verdict::kComesAfter;
  quotes_markup_ = true;
  mentions_opener_ = in_sentence;
  if (!in_sentence) ++quoted_parameters_;
  return Verdict::kText;
}

// `is_flush` says that it stands where the format puts it.
TaggedValue::Verdict TaggedValue::judge_closer(const ReplyText& text, const Tag& tag, size_t end,
                                               bool is_flush, std::string_view value) {
  const auto if_found = [](Found found, Verdict verdict) {
    return found == Found::kYes ? verdict : found == Found::kNo ? Verdict::kText : Verdict::kNotYet;
  };
  const bool closes_more = tag.kind == Tag::Kind::kCall || tag.kind == Tag::Kind::kBlock;
  if (is_own(tag) && !closes_more) {
    if (std::exchange(mentions_opener_, false) && !is_flush) return Verdict::kText;
    if (quoted_parameters_ > 0) {
      --quoted_parameters_;
      return Verdict::kText;
    }
    const bool is_whole = text.at(end - 1) == '>';
    return (is_flush || tag.is_dsml) && is_whole ? Verdict::kCloses
                                                 : if_found(leads_on(text, end), Verdict::kCloses);
  }
  if (quotes_markup_) return Verdict::kText;
  if (is_own(tag) && tag.is_dsml) return Verdict::kComesAfter;
  if (is_own(tag))
    return if_found(ends_calls(text, end, tag.kind == Tag::Kind::kBlock), Verdict::kComesAfter);
  const Found next = leads_on(text, end);
  if (next != Found::kYes) return if_found(next, Verdict::kText);
  if (value.find('<' + tag.word) != std::string_view::npos) return Verdict::kText;  // the value opened it
  // </paramter> is meant for the closing tag, and so is </path> for the key path. Any other may or may not
  // be.
  quotes_markup_ = tag.kind != Tag::Kind::kParameter && tag.word != opener_.name;
  return quotes_markup_ ? Verdict::kText : Verdict::kCloses;
}

// Whether the call goes on at `offset` as it does after an argument.
Found TaggedValue::leads_on(const ReplyText& text, size_t offset) const {
  const std::optional<Tag> next = peek_next_tag(text, offset);
  if (!next) return Found::kNotYet;
  if (next->opens(Tag::Kind::kParameter) && is_own(*next)) return Found::kYes;
  if (next->kind == Tag::Kind::kCall && next->closes) return ends_calls(text, offset + next->size, false);
  return ends_calls(text, offset, /*after_block=*/false);
}

// Whether the reply ends at `offset`, or goes on as it does after a call.
Found TaggedValue::ends_calls(const ReplyText& text, size_t offset, bool after_block) const {
  const std::optional<Tag> next = peek_next_tag(text, offset);
  if (!next) return Found::kNotYet;
  const bool is_end = next->kind == Tag::Kind::kNone && text.ends_at(offset + next->size);
  const bool is_outside = next->kind == Tag::Kind::kBlock || (next->is_dsml && next->opens(Tag::Kind::kCall));
  const bool ends = is_end ? after_block || text.ended_by_itself()
                           : is_outside && (is_own(*next) || (next->is_dsml && !opener_.is_dsml));
  return ends ? Found::kYes : Found::kNo;
}

}  // namespace telquel
