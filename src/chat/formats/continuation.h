#pragma once

#include <memory>

#include "chat/formats/prompt_encoder.h"

// A conversation may end in the midst of an assistant's message, a *prefill*, which the model then continues.
namespace telquel {

// For a reply that is about to be generated. A last message that is the assistant's is continued, unless the
// conversation says otherwise, or the message has tool calls and so is complete.
Conversation continued_by_default(Conversation conversation);

// For encoders: whether to leave the last message open. It is then the assistant's, and has no calls.
inline bool is_continued(const Conversation& conversation) {
  return conversation.continue_final_message.value_or(false);
}

// For encoders: whether that message ends inside its reasoning. If not, the reasoning is closed, and the
// message ends inside its content, which may be empty.
inline bool is_reasoning_continued(const Conversation& conversation) {
  return is_continued(conversation) && conversation.open_reply;
}

// Gives `encoder` only prefills of that form, and tells the reply's parser where the prefill has left off.
std::unique_ptr<PromptEncoder> with_continuation(std::unique_ptr<PromptEncoder> encoder);

}  // namespace telquel
