#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace telquel::server {

// The images, sounds and files of a request, which a text model cannot read. An agent sends its whole history
// with every turn, so refusing one of them would end its work. Instead each is replaced by a note to the
// model, and a response header tells the client.
class OmittedMedia {
 public:
  // The note that replaces a part or block of this type, or nothing if the type is not a media type.
  std::optional<std::string> replace(std::string_view type);

  // Adds a header such as "Telquel-Omitted-Media: file=1, image=2", if there were any.
  void report(Headers& headers) const;

 private:
  std::map<std::string_view, int64_t> counts_;  // by kind
};

}  // namespace telquel::server
