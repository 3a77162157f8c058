#pragma once

#include <optional>
#include <vector>

#include "chat/place.h"
#include "server/routes/media.h"
#include "server/routes/responses_tools.h"
#include "telquel/chat.h"

namespace telquel::server {

// What the `instructions`, `input` and `tools` of a Responses request come to.
struct ResponsesHistory {
  std::vector<Message> messages;
  ResponseTools tools;
  OmittedMedia media;
  // From the latest configuration_update items that have them. They replace the request's own.
  std::optional<Place> effort, format;
};

ResponsesHistory read_responses_history(const Place& body);

}  // namespace telquel::server
