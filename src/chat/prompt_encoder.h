#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "telquel/chat.h"
#include "telquel/types.h"

namespace telquel {

// One model's way of writing a conversation. Immutable, so safe to share between threads. Its functions
// throw kInvalidArgument for a conversation that the format cannot express.
class PromptEncoder {
 public:
  virtual ~PromptEncoder() = default;

  // The whole prompt, with its BOS token if it has one. Only the format itself makes control tokens.
  virtual std::vector<TokenId> encode(const Conversation& conversation) const = 0;

  // The same prompt for reading, with control tokens spelt out.
  virtual std::string render(const Conversation& conversation) const = 0;

  // The message that `text` is, as a reply to the conversation.
  virtual Message read_reply(const Conversation& /*conversation*/, std::string_view text) const {
    return {.role = Role::kAssistant, .content = std::string(text)};
  }
};

}  // namespace telquel
