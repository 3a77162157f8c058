#pragma once

#include <string_view>

#include "base/json/json.h"
#include "telquel/chat.h"

namespace telquel {

// Reads the conversation in an OpenAI-style chat request, or in a bare list of messages. Keys that do not
// affect the prompt are ignored. Throws kInvalidArgument or kUnsupported, naming `origin` and the JSON path.
Conversation read_request_body(const Json& body, std::string_view origin);

// The inverse of read_request_body().
Json to_request_body(const Conversation& conversation);

}  // namespace telquel
