#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "telquel/error.h"
#include "telquel/types.h"

namespace telquel {

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Args&...> format, const Args&... args) {
  throw Error(code, fmt::vformat(format, fmt::make_format_args(args...)));
}

void log_info(const Reporter& reporter, std::string_view message);
void log_warning(const Reporter& reporter, std::string_view message);

// Reports an input that could be run, but is known to give a wrong result. `problem` names the cause and how
// to fix it. Throws an Error, or only logs a warning if the user has set ModelOptions::force.
void refuse_unless_forced(bool force, const Reporter& reporter, ErrorCode code, std::string_view problem);

// Formats a size in decimal units, such as "4.1 GB".
std::string format_bytes(int64_t bytes);

// Prepares untrusted text for an error message: quotes it, escapes control characters, and shortens it if it
// is long.
std::string quote(std::string_view text);

}  // namespace telquel
