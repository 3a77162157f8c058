#pragma once

#include <memory>

#include "chat/formats/prompt_encoder.h"

// A conversation may end in the middle of an assistant's message, which the model then continues. The APIs
// call that an assistant *prefill*, which is unrelated to the prefill phase of inference.
namespace telquel {

// Sets continue_final_message for a reply that is about to be generated. A final assistant message is
// continued, unless the conversation says otherwise, or the message has tool calls and so is complete.
Conversation continued_by_default(Conversation conversation);

// For encoders: whether to leave the last message open for the model to continue. If so, that message is the
// assistant's, and has no tool calls.
inline bool is_continued(const Conversation& conversation) {
  return conversation.continue_final_message.value_or(false);
}

// For encoders: whether the continued message ends inside its reasoning. If not, the reasoning is closed, and
// the message ends inside its content, which may be empty.
inline bool is_reasoning_continued(const Conversation& conversation) {
  return is_continued(conversation) && conversation.open_reply;
}

// Wraps `encoder` with support for assistant prefills. The wrapper validates and normalises a prefill before
// `encoder` sees it, and tells the reply's parser whether the prefill ends in reasoning or in content.
std::unique_ptr<PromptEncoder> with_continuation(std::unique_ptr<PromptEncoder> encoder);

}  // namespace telquel
