#pragma once

#include <string_view>

#include "base/json/json.h"

namespace telquel::server {

// Parses a request's body, which must be a JSON object. Throws kInvalidArgument, or Failure if it would take
// too much memory.
Json parse_body(std::string_view body);

}  // namespace telquel::server
