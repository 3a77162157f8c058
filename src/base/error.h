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

// For an input that could be run, but is known to give a wrong result. `problem` names the cause and its
// mend. This throws, unless the user has asked to go on regardless (ModelOptions::force), and then it warns.
void refuse_unless_forced(bool force, const Reporter& reporter, ErrorCode code, std::string_view problem);

// "4.1 GB", in decimal units.
std::string format_bytes(int64_t bytes);

// Untrusted text for a message: in quotes, on one line, and shortened when long.
std::string quote(std::string_view text);

}  // namespace telquel
