#pragma once

#include <optional>
#include <vector>

#include "base/json/cursor.h"
#include "server/routes/media.h"
#include "server/routes/responses_tools.h"
#include "telquel/chat.h"

namespace telquel::server {

// The `instructions`, `input` and `tools` of a Responses request, parsed.
struct ResponsesHistory {
  std::vector<Message> messages;
  ResponseTools tools;
  OmittedMedia media;
  // The reasoning effort and the output format from the latest configuration_update items that set them. They
  // override the request's own.
  std::optional<JsonCursor> effort, format;
};

ResponsesHistory read_responses_history(const JsonCursor& body);

}  // namespace telquel::server
