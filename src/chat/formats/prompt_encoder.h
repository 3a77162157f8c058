#pragma once

#include <string>
#include <vector>

#include "chat/reply/reply_format.h"
#include "telquel/chat.h"
#include "telquel/types.h"

namespace telquel {

// One model's way of writing a conversation. Immutable, so safe to share between threads. Its functions
// throw kInvalidArgument for a conversation that the format cannot express.
class PromptEncoder {
 public:
  virtual ~PromptEncoder() = default;

  // The whole prompt, with its BOS token if it has one. Text inside a message never becomes a control token.
  virtual std::vector<TokenId> encode(const Conversation& conversation) const = 0;

  // The same prompt for reading, with control tokens spelt out.
  virtual std::string render(const Conversation& conversation) const = 0;

  // How the model writes its reply to the conversation.
  virtual ReplySyntax reply_syntax(const Conversation& conversation) const = 0;

  // The values that the variable reasoning_effort may have. Empty if it may have any.
  virtual std::vector<std::string> efforts() const { return {}; }
};

}  // namespace telquel
