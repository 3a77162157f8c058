#include "engine/detokenizer.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace telquel {
namespace {

std::vector<std::string> joined_stops(std::vector<std::string> own,
                                      std::span<const std::string> model_stops) {
  own.insert(own.end(), model_stops.begin(), model_stops.end());
  return own;
}

// Returns the texts that contain a marker, such as <|im_start|>. Such a text is detected by its encoding
// differently when markers are read as plain text.
std::vector<std::string> those_with_markers(std::vector<std::string> texts, const Tokenizer& tokenizer) {
  std::erase_if(texts, [&](const std::string& text) {
    const ByteRange whole{0, text.size()};
    return tokenizer.encode(text, {.add_special = false, .overrides_split_special = true}) ==
           tokenizer.encode(text, {.add_special = false, .plain = {&whole, 1}});
  });
  return texts;
}

}  // namespace

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                         const GenerateOptions& options, std::span<const std::string> model_stops,
                         std::optional<ChatReading> chat, bool cleans_up)
    : tokenizer_(tokenizer),
      skips_special_(options.skip_special_tokens),
      stream_(tokenizer, prompt, !skips_special_),
      stops_(joined_stops(options.stop, model_stops)),
      marker_stops_(those_with_markers(options.stop, tokenizer)),
      model_stops_({model_stops.begin(), model_stops.end()}) {
  if (cleans_up && tokenizer.cleans_up_spaces()) cleanup_.emplace();
  for (const TokenId id : prompt.last(std::min(prompt.size(), model_stops_.longest())))
    model_stops_.skip(tokenizer.bytes(id, /*starts_text=*/false));
  if (!chat || (chat->as_written && options.stop.empty())) return;
  awaits_content_ = chat->as_written;
  chat->format.keeps_special_tokens = !skips_special_;
  parser_.emplace(std::move(chat->format), tokenizer, prompt);
}

std::string_view Detokenizer::stop_string() const {
  if (stops_.stopped()) return stops_.match();
  return marker_stops_.match().empty() ? model_stops_.match() : marker_stops_.match();
}

std::vector<ReplyEvent> Detokenizer::push(TokenId id, FinishReason ending, bool has_text) {
  const std::string spelling = has_text ? tokenizer_.bytes(id, /*starts_text=*/false) : "";
  for (StopWatcher* watcher : {&marker_stops_, &model_stops_}) {
    if (watcher->longest() > 0 && watcher->push(spelling)) ending = FinishReason::kStopString;
  }
  const bool is_last = ending != FinishReason::kNotFinished;
  std::string text = has_text ? stream_.push(id) : "";
  if (is_last) text += stream_.finish();

  if (parser_) {
    std::vector<ReplyEvent> events = parser_->push(id, text);
    if (is_last) std::ranges::move(parser_->finish(ending), std::back_inserter(events));
    awaits_content_ ? add_as_written(text, events) : add_parsed(std::move(events));
  } else {
    add_content(std::move(text));
  }
  // A skipped control token adds no text, but the stop matcher still needs its spelling, since a stop string
  // may contain it.
  if (has_text && skips_special_ && tokenizer_.is_special(id)) emit_content(stops_.push_hidden(spelling));
  if (is_last) {
    add_content(std::exchange(unsorted_, {}));
    release_content();
  }
  return std::exchange(events_, {});
}

void Detokenizer::add_parsed(std::vector<ReplyEvent> events) {
  for (ReplyEvent& event : events) {
    if (event.kind == ReplyEvent::Kind::kContent) {
      add_content(std::move(event.text));
      continue;
    }
    release_content();  // a stop string cannot span a tool call
    if (!stops_.stopped()) events_.push_back(std::move(event));
  }
}

// With as_written, the text before the first content is emitted without checking it for stop strings. Once
// the content begins, the parser is no longer needed.
void Detokenizer::add_as_written(std::string_view text, std::span<const ReplyEvent> events) {
  unsorted_ += text;
  if (events.empty()) return;
  const auto content = std::ranges::find(events, ReplyEvent::Kind::kContent, &ReplyEvent::kind);
  if (content == events.end()) return emit_content(std::exchange(unsorted_, {}));
  const size_t start = std::min(unsorted_.rfind(content->text), unsorted_.size());
  emit_content(unsorted_.substr(0, start));
  add_content(std::exchange(unsorted_, {}).substr(start));
  parser_.reset();
}

void Detokenizer::add_content(std::string text) {
  emit_content(stops_.push(cleanup_ ? cleanup_->push(std::move(text), /*is_last=*/false) : std::move(text)));
}

// Flushes the text that the space clean-up and the stop matcher are holding back.
void Detokenizer::release_content() {
  if (cleanup_) emit_content(stops_.push(cleanup_->push("", /*is_last=*/true)));
  emit_content(stops_.finish());
}

void Detokenizer::emit_content(std::string_view text) {
  if (text.empty()) return;
  if (events_.empty() || events_.back().kind != ReplyEvent::Kind::kContent)
    events_.push_back({ReplyEvent::Kind::kContent});
  events_.back().text += text;
}

}  // namespace telquel
