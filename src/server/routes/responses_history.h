#pragma once

#include <optional>
#include <vector>

#include "base/json/cursor.h"
#include "server/routes/media.h"
#include "server/routes/responses_tools.h"
#include "telquel/chat.h"

namespace telquel::server {

// The parsed `instructions`, `input` and `tools` of a request to OpenAI's Responses API.
struct ResponsesHistory {
  std::vector<Message> messages;
  ResponseTools tools;
  OmittedMedia media;
  // The reasoning effort and the output format from the latest configuration_update items that set them. They
  // override the request's top-level fields.
  std::optional<JsonCursor> effort, format;
};

ResponsesHistory read_responses_history(const JsonCursor& body);

}  // namespace telquel::server
