#pragma once

#include <string>
#include <vector>

#include "base/json/cursor.h"
#include "server/routes/media.h"
#include "telquel/chat.h"

namespace telquel::server {

// The `system`, `messages` and `tools` of a Messages request, parsed.
struct MessagesHistory {
  std::vector<Message> messages;
  std::vector<std::string> tools;  // those that the model is offered now, as Conversation::tools
  OmittedMedia media;
};

MessagesHistory read_messages_history(const JsonCursor& body);

}  // namespace telquel::server
