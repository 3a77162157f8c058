#include "server/transcript.h"

#include <algorithm>

namespace telquel::server {
namespace {

int64_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char c) { return (c & 0xC0) != 0x80; });
}

// A truncated reply never ends with the reason "tool calls", so that no client runs half of a call. An
// unfinished call is reported as reaching the token limit, whatever its cause, since the APIs have no other
// finish reason for it.
Ending ending_of(FinishReason reason, std::span<const Part> parts) {
  const auto is_call = [](const Part& part) { return part.kind == Part::Kind::kCall; };
  const auto is_unfinished = [&](const Part& part) { return is_call(part) && !part.is_whole; };
  if (reason == FinishReason::kMaxTokens) return Ending::kMaxTokens;
  if (reason == FinishReason::kContextFull) return Ending::kContextFull;
  if (std::ranges::any_of(parts, is_unfinished)) return Ending::kMaxTokens;
  if (std::ranges::any_of(parts, is_call)) return Ending::kCalls;
  return reason == FinishReason::kStopString ? Ending::kStopString : Ending::kEndOfText;
}

}  // namespace

Transcript::Transcript(Reply& reply, ReplyWriter* stream) : reply_(reply), stream_(stream) {
  reply_.choices.push_back({.index = std::ssize(reply_.choices)});
  if (stream_ != nullptr) stream_->begin_choice(reply_);
}

void Transcript::echo(std::string_view text, std::span<const TokenId> ids,
                      const std::vector<Logprobs>* logprobs) {
  const Tokenizer& tokenizer = reply_.tokenizer;
  for (size_t i = 0; logprobs != nullptr && i < ids.size(); ++i) {
    choice().tokens.push_back(
        {ids[i], i > 0 ? std::optional(logprobs->at(i - 1)) : std::nullopt, characters_});
    const std::string bytes = tokenizer.bytes(ids[i], characters_ == 0);
    const bool was_added = i == 0 && tokenizer.is_special(ids[i]) && !text.starts_with(bytes);
    if (!was_added) characters_ += count_characters(bytes);
  }
  characters_ = count_characters(text);
  extend(Part::Kind::kText, text);
}

void Transcript::add(OutputToken token) {
  if (token.logprobs) {
    choice().tokens.push_back({token.id, std::move(token.logprobs), characters_});
    if (!reply_.tokenizer.is_special(token.id) ||
        token.text.ends_with(reply_.tokenizer.bytes(token.id, false)))
      characters_ += count_characters(reply_.tokenizer.bytes(token.id, false));
  }
  apply(token.events);
  ++reply_.usage.generated;
  if (is_in(Part::Kind::kReasoning)) ++reply_.usage.reasoning;
}

void Transcript::finish(FinishReason reason, std::string stop_string) {
  choice().ending = ending_of(reason, choice().parts);
  choice().stop_string = std::move(stop_string);
  end_part();
  if (stream_ != nullptr) stream_->end_choice(reply_);
}

void Transcript::apply(std::span<const ReplyEvent> events) {
  for (const ReplyEvent& event : events) {
    switch (event.kind) {
      case ReplyEvent::Kind::kReasoning:
        extend(Part::Kind::kReasoning, event.text);
        break;
      case ReplyEvent::Kind::kContent:
        extend(Part::Kind::kText, event.text);
        break;
      case ReplyEvent::Kind::kCallStart:
        begin_part({.kind = Part::Kind::kCall, .name = event.text, .id = event.id});
        break;
      case ReplyEvent::Kind::kArguments:
        extend(Part::Kind::kCall, event.text);
        break;
      case ReplyEvent::Kind::kCallEnd:
        choice().parts.back().is_whole = true;
        end_part();
        break;
    }
  }
}

void Transcript::begin_part(Part part) {
  end_part();
  part.first_token = part.end_token = choice().told_tokens;
  choice().parts.push_back(std::move(part));
  part_is_open_ = true;
  if (stream_ != nullptr) stream_->begin_part(reply_);
}

void Transcript::extend(Part::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (!is_in(kind)) begin_part({kind});
  choice().parts.back().text += text;
  choice().parts.back().end_token = choice().tokens.size();
  if (stream_ != nullptr) stream_->extend_part(reply_, text);
  choice().told_tokens = choice().tokens.size();
}

void Transcript::end_part() {
  if (std::exchange(part_is_open_, false) && stream_ != nullptr) stream_->end_part(reply_);
}

}  // namespace telquel::server
