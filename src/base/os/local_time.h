#pragma once

#include <string>
#include <string_view>

namespace telquel {

// Formats the current local time with strftime(3). Throws kInvalidArgument if the result exceeds about 4 kB.
std::string format_local_time(std::string_view format);

}  // namespace telquel
