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

// How to parse the tokens of a chat reply.
struct ChatReading {
  ReplyFormat format;
  // Returns the whole reply as content, including its reasoning and its markup. The format is then used only
  // to find where stop strings begin to apply.
  bool as_written = false;
};

// Turns the tokens of one reply into text, and ends it at a stop string.
//
// A raw completion is all content. A chat's reply is sorted into reasoning, content and tool calls, and stop
// strings apply to the content alone. The exception is a stop string that holds one of the model's markers,
// such as <|im_start|>, which ends the reply wherever it is written.
class Detokenizer {
 public:
  // `model_stops` are the stop strings of generation_config.json, whose matches may begin in the prompt.
  // `cleans_up` allows the tokenizer's clean_up_tokenization_spaces. `tokenizer` must outlive this.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, const GenerateOptions& options,
              std::span<const std::string> model_stops, std::optional<ChatReading> chat, bool cleans_up);

  // Returns the events (text, reasoning or tool calls) that the token adds to the reply. If `ending` is not
  // kNotFinished, this is the last token, and all held-back text is returned too. Pass has_text = false for
  // an end-of-text token, which adds no text even if it is an ordinary token.
  std::vector<ReplyEvent> push(TokenId id, FinishReason ending, bool has_text = true);

  // The stop string that ended the reply; empty if none did.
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
  StopMatcher stops_;         // matches in the content
  StopWatcher marker_stops_;  // matches in the raw text of all of the reply's tokens
  StopWatcher model_stops_;   // also matches in the raw text, but may begin in the prompt, as in transformers
  std::optional<ReplyParser> parser_;
  bool awaits_content_ = false;  // with as_written: the parser is only looking for the first content
  std::string unsorted_;         // with as_written: text that the parser has not yet classified
  std::vector<ReplyEvent> events_;
};

}  // namespace telquel
