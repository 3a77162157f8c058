#pragma once

#include <set>
#include <string>

#include "chat/place.h"
#include "server/routes/media.h"
#include "telquel/chat.h"

namespace telquel::server {

// What the `messages` and `tools` of a Chat Completions request come to.
struct ChatHistory {
  Conversation conversation;
  OmittedMedia media;
  std::set<std::string> custom_tools;  // by name; the model sees each as a function of one string
};

// As read_request_body(), but it also takes media, custom tools, and calls in the form from before `tools`.
ChatHistory read_chat_history(const Place& body);

}  // namespace telquel::server
