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
    kReasoning,  // more of `text`
    kContent,    // more of `text`; it may also follow a call
    kCallStart,  // `text` is the tool's whole name
    kArguments,  // more of the last call's JSON
    kCallEnd,    // the last call is whole, and its arguments are a JSON object; a broken call has no end
  };

  Kind kind;
  std::string text;  // valid UTF-8, and empty only for kCallEnd
  std::string id;    // of kCallStart: nine letters or digits, new in the conversation
};

// Sorts a reply into reasoning, content and tool calls as it is generated. The result does not depend on how
// the text is cut into tokens. A marker that has a token of its own counts only as that token.
class ReplyParser {
 public:
  // `tokenizer` must outlive the parser. `prompt` is needed only during this call.
  ReplyParser(ReplyFormat format, const Tokenizer& tokenizer, std::span<const TokenId> prompt);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Takes each Token of a Generation, even one with no text. Text that a stop string withheld is left out.
  std::vector<ReplyEvent> push(TokenId id, std::string_view text);

  // Gives up what was held back. Call it once, however the reply ended. A reply that a limit cut off may end
  // with a draft of a call, and one that ended by itself may leave its last tags out. Where `reason` is not
  // known, the last token has to tell.
  std::vector<ReplyEvent> finish(FinishReason reason = FinishReason::kNotFinished);

  // The events so far, as one message.
  const Message& message() const;

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

}  // namespace telquel
