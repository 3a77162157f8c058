#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply/reply_format.h"
#include "telquel/model.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

struct ReplyEvent {
  enum class Kind {
    kReasoning,  // `text` continues the reasoning
    kContent,    // `text` continues the content, which may also follow a call
    kCallStart,  // `text` is the tool's complete name
    kArguments,  // `text` continues the JSON arguments of the latest call
    kCallEnd,    // the latest call is complete, with a JSON object as arguments; not sent for a broken call
  };

  Kind kind;
  std::string text;  // valid UTF-8, and empty only for kCallEnd
  std::string id;    // for kCallStart: the call's id, nine letters or digits, unique in the conversation
};

// Splits a reply into reasoning, content and tool calls as it is generated. The result does not depend on how
// the text is cut into tokens. If a marker such as <think> has its own token, only that token counts as the
// marker, and not ordinary text with the same spelling.
class ReplyParser {
 public:
  // `tokenizer` must outlive the parser. `prompt` is needed only during this call.
  ReplyParser(ReplyFormat format, const Tokenizer& tokenizer, std::span<const TokenId> prompt);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Call this for every Token of a Generation, even one with empty text. Text that a stop string withheld is
  // left out of the reply.
  std::vector<ReplyEvent> push(TokenId id, std::string_view text);

  // Flushes the text that was held back. Call it once, however the reply ended. `reason` matters because a
  // reply truncated by a limit may end with a draft of a call, while one that the model ended may omit its
  // last closing tags. If `reason` is not given, it is inferred from the last token.
  std::vector<ReplyEvent> finish(FinishReason reason = FinishReason::kNotFinished);

  // The events so far, as one message.
  const Message& message() const;

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

}  // namespace telquel
