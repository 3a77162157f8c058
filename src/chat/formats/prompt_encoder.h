#pragma once

#include <string>
#include <vector>

#include "chat/reply/reply_format.h"
#include "telquel/chat.h"
#include "telquel/types.h"

namespace telquel {

// Turns a conversation into a prompt in one model's chat format. Immutable, so safe to share between threads.
// Its functions throw kInvalidArgument for a conversation that the format cannot express.
class PromptEncoder {
 public:
  virtual ~PromptEncoder() = default;

  // Returns the prompt's tokens, including BOS if the format has one. Text inside a message never becomes a
  // control token.
  virtual std::vector<TokenId> encode(const Conversation& conversation) const = 0;

  // Returns the same prompt as readable text, with control tokens spelt out.
  virtual std::string render(const Conversation& conversation) const = 0;

  // Returns the markup that the model will use for reasoning and tool calls in its reply to `conversation`.
  virtual ReplySyntax reply_syntax(const Conversation& conversation) const = 0;

  // Returns the allowed values of the template variable reasoning_effort, or an empty list if any is allowed.
  virtual std::vector<std::string> efforts() const { return {}; }
};

}  // namespace telquel
