#pragma once

#include <string>
#include <vector>

#include "base/json/cursor.h"
#include "server/routes/media.h"
#include "telquel/chat.h"

namespace telquel::server {

// The parsed `system`, `messages` and `tools` of a request to Anthropic's Messages API.
struct MessagesHistory {
  std::vector<Message> messages;
  std::vector<std::string> tools;  // the tools currently offered to the model, for Conversation::tools
  OmittedMedia media;
};

MessagesHistory read_messages_history(const JsonCursor& body);

}  // namespace telquel::server
