#pragma once

#include <string_view>

#include "base/json/json_value.h"

namespace telquel::server {

// Parses a request's body, which must be a JSON object. Throws kInvalidArgument, or Failure if it would take
// too much memory.
JsonValue parse_body(std::string_view body);

// The number of JSON values in a body, or slightly more, without parsing it.
int64_t count_values(std::string_view json);

}  // namespace telquel::server
