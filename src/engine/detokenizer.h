#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/reply/reply_parser.h"
#include "telquel/options.h"
#include "tokenizer/streaming/space_cleanup.h"
#include "tokenizer/streaming/stop_matcher.h"
#include "tokenizer/streaming/text_stream.h"

namespace telquel {

// How the tokens of a reply to a conversation are to be read.
struct ChatReading {
  ReplyFormat format;
  // Gives the whole reply as content, with its reasoning and its markup. The format then only tells where
  // stop strings begin to apply.
  bool as_written = false;
};

// Turns the tokens of one reply into text, and ends it at a stop string.
//
// A raw completion is all content. A chat's reply is sorted into reasoning, content and tool calls, and stop
// strings apply to the content alone. The exception is a stop string that holds one of the model's markers,
// such as <|im_start|>, which ends the reply wherever it is written.
class Detokenizer {
 public:
  // `model_stops` are those of generation_config.json, which may also begin in the prompt. `cleans_up` says
  // whether the tokenizer's clean-up of spaces may apply. `tokenizer` must outlive this.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, const GenerateOptions& options,
              std::span<const std::string> model_stops, std::optional<ChatReading> chat, bool cleans_up);

  // What the token adds to the reply. `ending` is why the reply ends with it, if it does, and then all that
  // was held back comes too. An end-of-text token has no text, even if it is an ordinary token.
  std::vector<ReplyEvent> push(TokenId id, FinishReason ending, bool has_text = true);

  // The stop string that has ended the reply, or nothing.
  std::string_view stop_string() const;

 private:
  void add_parsed(std::vector<ReplyEvent> events);
  void add_as_written(std::string_view text, std::span<const ReplyEvent> events);
  void add_content(std::string text);
  void release_content();
  void emit_content(std::string_view text);

  const Tokenizer& tokenizer_;
  bool skips_special_;
  TextStream stream_;
  std::optional<SpaceCleanup> cleanup_;
  StopMatcher stops_;         // in the content
  StopWatcher marker_stops_;  // in the spelling of all of the reply's tokens
  StopWatcher model_stops_;   // the same, but a match may begin in the prompt, as in transformers
  std::optional<ReplyParser> parser_;
  bool awaits_content_ = false;  // of a reply that is given as written
  std::string unsorted_;         // of such a reply: text that the parser has not yet placed
  std::vector<ReplyEvent> events_;
};

}  // namespace telquel
