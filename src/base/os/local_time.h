#pragma once

#include <string>
#include <string_view>

namespace telquel {

// The time now, in the local zone, as strftime(3) writes `format`. Throws kInvalidArgument if that is very
// long.
std::string format_local_time(std::string_view format);

}  // namespace telquel
