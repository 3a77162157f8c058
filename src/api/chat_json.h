#pragma once

#include <string>
#include <string_view>

#include "telquel/model.h"

// The C and Python libraries pass conversations as JSON in OpenAI's format, which this file converts.
namespace telquel {

struct ChatRequest {
  Conversation conversation;
  ToolOptions tools;
};

// `json` is a list of messages, or an object with the key "messages". Any key that would have no effect, such
// as a sampling option, is refused.
ChatRequest read_chat_request(std::string_view json);

std::string message_to_json(const Message& message);

}  // namespace telquel
