#pragma once

#include <set>
#include <string>

#include "base/json/cursor.h"
#include "server/routes/media.h"
#include "telquel/chat.h"

namespace telquel::server {

// The `messages` and `tools` of a Chat Completions request, parsed.
struct ChatHistory {
  Conversation conversation;
  OmittedMedia media;
  std::set<std::string> custom_tools;  // the names of the free-text tools; see make_custom_tool()
};

// Like read_request_body(), but it also accepts media, custom tools and the legacy `function_call` messages.
ChatHistory read_chat_history(const JsonCursor& body);

}  // namespace telquel::server
