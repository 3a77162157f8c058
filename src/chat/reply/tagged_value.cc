#include "chat/reply/tagged_value.h"

#include <utility>

namespace telquel {

namespace {

// Whether `tag` is <parameter=a>, <parameter name="a"> or a bare <parameter>.
bool opens_any_parameter(const Tag& tag) {
  return !tag.closes && !tag.is_empty && (tag.kind == Tag::Kind::kParameter || tag.word == "parameter");
}

}  // namespace

Step TaggedValue::read(ReplyText& text, std::string& value) {
  if (!has_own_lines_) {
    const Found line = opener_.is_dsml ? Found::kNo : text.take("\n");
    if (line == Found::kNotYet) return Step::kWait;
    has_own_lines_ = line == Found::kYes;
  }
  const auto take_text = [&](size_t size) {
    value += text.rest().substr(0, size);
    text.advance(size);
  };
  while (!text.rest().empty()) {
    if (candidate_) {
      const Verdict verdict = settle_candidate(text);
      if (verdict == Verdict::kNotYet) return Step::kWait;
      // A trailing "/parameter>" is a damaged closing tag. Where the value ends is then unclear, so fail.
      if (verdict == Verdict::kComesAfter) return value.ends_with("parameter>") ? Step::kFailed : Step::kDone;
      if (verdict == Verdict::kCloses) {
        // DSML has no line break before a closing tag, so white space there belongs to the value.
        if (opener_.is_dsml) value += text.rest().substr(0, candidate_->start);
        text.advance(candidate_->end);
        return Step::kDone;
      }
      quotes_markup_ = true;
      take_text(std::exchange(candidate_, std::nullopt)->end);
      continue;
    }
    const bool breaks_line = text.at(0) == '\n';
    const std::optional<size_t> start = breaks_line ? text.look_past(1, " \t") : 0;
    const std::optional<Tag> tag = start ? peek_tag(text, *start) : std::nullopt;
    if (!tag) return Step::kWait;
    const size_t end = tag->kind == Tag::Kind::kNone ? 1 : *start + tag->size;
    const bool starts_line = breaks_line || value.empty() || !*has_own_lines_;
    const bool is_flush = starts_line && *start <= 1;
    const bool is_text = tag->kind == Tag::Kind::kNone || text.position() + *start < text_until_;
    const Verdict verdict = is_text       ? Verdict::kText
                            : tag->closes ? judge_closer(text, *tag, end, is_flush, value)
                                          : judge_opener(text, *tag, end, starts_line);
    if (verdict == Verdict::kNotYet) return Step::kWait;
    const bool is_closer_in_line =
        verdict != Verdict::kText && tag->closes && (!starts_line || opener_.is_dsml);
    const Found can_end = is_closer_in_line ? ends_line(text, end) : Found::kYes;
    if (can_end == Found::kNotYet) return Step::kWait;
    if (opens_any_parameter(*tag)) holds_parameter_ = true;
    const bool is_xml = tag->word == "parameter" && !opener_.is_dsml;
    if (is_xml && opens_any_parameter(*tag) && !is_own(*tag)) ++open_xml_;
    const bool closes_xml = is_xml && tag->closes && open_xml_ > 0;
    if (closes_xml) --open_xml_;
    if (verdict == Verdict::kText || can_end == Found::kNo || (closes_xml && !is_flush)) {
      take_text(end);
    } else {
      candidate_ = Candidate{.verdict = verdict,
                             .tag = *tag,
                             .start = *start,
                             .end = end,
                             .is_flush = is_flush,
                             .may_be_quoted = !tag->closes || closes_xml,
                             .searched = end,
                             .depth = tag->closes ? 0 : 1};
    }
  }
  return Step::kWait;
}

TaggedValue::Verdict TaggedValue::settle_candidate(const ReplyText& text) {
  const Candidate& candidate = *candidate_;
  const std::optional<Tag> next = peek_next_tag(text, candidate.end);
  if (!next) return Verdict::kNotYet;
  if (candidate.verdict == Verdict::kCloses) {
    // Once an earlier candidate has been overruled, a closing tag ends the value only if another argument or
    // the call's closing tag follows it.
    const bool goes_on =
        next->opens(Tag::Kind::kParameter) || (next->kind == Tag::Kind::kCall && next->closes);
    if (text_until_ > 0 && !goes_on) return Verdict::kText;
    const bool is_doubled = next->kind == Tag::Kind::kParameter && next->closes && candidate.is_flush;
    if (is_doubled && !holds_parameter_ && !quotes_markup_) return Verdict::kCloses;
    // A tag such as <path> may be a mistake for <parameter=path>, which would explain the next closing tag.
    if (next->opens(Tag::Kind::kOther) && !holds_parameter_ && is_awaited_(next->word))
      return Verdict::kCloses;
  }
  const Found stray = find_stray_closer(text);
  if (stray == Found::kNotYet) return Verdict::kNotYet;
  if (stray == Found::kNo) {
    // The value's closing tag may be in the part of the reply that was cut off.
    const bool was_cut_short = text.ends_at(candidate.searched) && text.is_cut_off();
    return was_cut_short && is_left_open() ? Verdict::kText : candidate.verdict;
  }
  // A damaged opening tag would explain the stray closing tag, so the candidate stands.
  if (candidate.is_damaged) return candidate.verdict;
  text_until_ = text.position() + candidate.searched;
  return Verdict::kText;
}

// Searches ahead of the candidate for a closing parameter tag that has no opening tag, stopping at the next
// argument. If the candidate may be quoted, so may the complete arguments after it, and the search covers
// those too. The search resumes where it stopped and never passes a similar candidate, so parsing stays
// linear.
Found TaggedValue::find_stray_closer(const ReplyText& text) {
  Candidate& candidate = *candidate_;
  const auto note_loose_tag = [&] {
    if (candidate.tag.closes && !candidate.loose_tag)
      candidate.loose_tag = text.position() + candidate.searched;
  };
  for (size_t& at = candidate.searched; !text.ends_at(at);) {
    const std::optional<Tag> tag = peek_tag(text, at);
    if (!tag) return Found::kNotYet;
    const bool is_placed = candidate.starts_line || !*has_own_lines_;
    if (tag->kind == Tag::Kind::kNone) {
      const char c = text.at(at);
      // Text after the calls makes a trial (see CallBlock) fail anyway, so stop rather than delay that text.
      if (is_trial_ && candidate.left_block && !is_among(c, kJsonSpace)) return Found::kNo;
      candidate.starts_line = c == '\n' || (candidate.starts_line && is_among(c, " \t"));
      candidate.expects_argument = candidate.expects_argument && is_among(c, kJsonSpace);
      const std::string_view passed = text.rest().substr(0, ++at);
      if (passed.ends_with("\n<parameter=") || passed.ends_with("\nparameter=")) candidate.is_damaged = true;
      continue;
    }
    // Plain XML tags inside a DSML value do not count towards the depth of DSML's tags.
    const bool is_foreign = opener_.is_dsml && !tag->is_dsml;
    if (opens_any_parameter(*tag)) {
      if (text.rest().size() == at + tag->size && !text.ended()) return Found::kNotYet;
      const bool is_unlikely =
          !candidate.expects_argument || (tag->word == "parameter" && !is_awaited_(tag->name));
      const bool is_other_xml = !tag->is_dsml && (tag->name.empty() || (!is_own(*tag) && is_unlikely));
      const bool follows_tag = candidate.is_flush && text.at(at - 1) == '>';
      const bool is_argument = !is_other_xml && (is_placed || follows_tag || text.at(at + tag->size) == '\n');
      const bool is_last = is_argument && (!candidate.may_be_quoted || candidate.depth > 0);
      const bool is_loose = candidate.expects_argument
                                ? tag->word == "parameter" && tag->has_attribute && !is_own(*tag)
                                : is_argument && !candidate.may_be_quoted;
      if (is_loose) note_loose_tag();
      if (is_last) return Found::kNo;
      if ((is_argument || is_other_xml) && !is_foreign) ++candidate.depth;
    } else if (tag->kind == Tag::Kind::kParameter && tag->closes) {
      if (candidate.depth == 0 && is_placed && is_own(*tag)) return Found::kYes;
      if (is_placed && is_own(*tag) && !candidate.may_be_quoted) note_loose_tag();
      if (candidate.depth > 0 && !is_foreign) --candidate.depth;
    } else if (tag->kind == Tag::Kind::kCall || tag->kind == Tag::Kind::kBlock) {
      // If another call opens before this call has closed, it is quoted text, like the arguments before it.
      if (candidate.may_be_quoted && candidate.depth == 0 && !tag->closes) return Found::kYes;
      const bool ends_call =
          candidate.starts_line || (tag->kind == Tag::Kind::kCall && text.at(at - 1) == '>');
      if (candidate.depth == 0 && ends_call && is_own(*tag)) candidate.may_be_quoted = false;
      if (tag->kind == Tag::Kind::kBlock && tag->closes && is_placed)
        candidate.left_block = candidate.is_flush && candidate.verdict == Verdict::kCloses;
    }
    candidate.starts_line = false;
    candidate.expects_argument = tag->opens(Tag::Kind::kCall) || tag->opens(Tag::Kind::kBlock);
    at += tag->size;
  }
  return Found::kNo;
}

// Whether `tag` is spelt in the same way as the tags of this call.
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
  // Plain XML's <function name="f"> closes with </function>, as Qwen's call does, so from here on that tag
  // must not end the value.
  if (tag.word == "function" && !opener_.is_dsml) quotes_markup_ = true;
  if (!is_own(tag)) return Verdict::kText;
  if (tag.kind != Tag::Kind::kParameter) {
    quotes_markup_ = true;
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

// `is_flush` says that the tag is placed exactly as the format places a closing tag, with no indentation.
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
  // A tag that was opened inside the value is closed inside it too.
  if (value.find('<' + tag.word) != std::string_view::npos) return Verdict::kText;
  // </paramter> is a misspelt closing tag, and so is </path> after <parameter=path>. Any other tag might be
  // text, so from here on only the right closing tag ends the value.
  quotes_markup_ = tag.kind != Tag::Kind::kParameter && tag.word != opener_.name;
  return quotes_markup_ ? Verdict::kText : Verdict::kCloses;
}

// Whether only closing tags lie between `offset` and the line's end or the next argument. Tags that have more
// text after them, as in END = "</function></tool_call>", are a part of the value.
Found TaggedValue::ends_line(const ReplyText& text, size_t offset) const {
  constexpr int kMostTags = 4;  // the closing tags of the argument, the call and the block, plus one
  for (int i = 0; i < kMostTags; ++i) {
    const std::optional<size_t> start = text.look_past(offset, " \t\r");
    const std::optional<Tag> tag = start ? peek_tag(text, *start) : std::nullopt;
    if (!tag) return Found::kNotYet;
    if (text.ends_at(*start) || text.at(*start) == '\n') return Found::kYes;
    // DSML's tags have no lines of their own, so only a quotation mark shows that they are text.
    if (!tag->closes && opener_.is_dsml) return is_among(text.at(*start), "\"'`") ? Found::kNo : Found::kYes;
    if (!tag->closes) return i == 0 && tag->opens(Tag::Kind::kParameter) ? Found::kYes : Found::kNo;
    offset = *start + tag->size;
  }
  return Found::kNo;
}

// Whether the text at `offset` is what normally follows an argument: another argument, or the call's end.
Found TaggedValue::leads_on(const ReplyText& text, size_t offset) const {
  const std::optional<Tag> next = peek_next_tag(text, offset);
  if (!next) return Found::kNotYet;
  if (next->opens(Tag::Kind::kParameter) && is_own(*next)) return Found::kYes;
  if (next->kind == Tag::Kind::kCall && next->closes) return ends_calls(text, offset + next->size, false);
  return ends_calls(text, offset, /*after_block=*/false);
}

// Whether the text at `offset` is what normally follows a call: the reply's end, or a tag outside the call.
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
