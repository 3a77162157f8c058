#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace telquel::server {

// Counts the images, audio, video and files in a request, which a text model cannot read. An agent resends
// its whole history with every turn, so rejecting one attachment would end its session. Instead each is
// replaced by a note to the model, and a response header tells the client.
class OmittedMedia {
 public:
  // Counts a content part of this `type`, and returns the note that replaces it. Returns nullopt if `type` is
  // not a media type.
  std::optional<std::string> replace(std::string_view type);

  // Adds a header such as "Telquel-Omitted-Media: file=1, image=2", if any media were omitted.
  void report(Headers& headers) const;

 private:
  std::map<std::string_view, int64_t> counts_;  // by kind of media, such as "image"
};

}  // namespace telquel::server
