#pragma once

#include <string>
#include <string_view>

namespace telquel {

// Checks that `bytes` is UTF-8 text, and returns it without its byte-order mark. Otherwise throws kBadFile,
// naming `origin`. A zero byte is refused too, since a parser might take it for the end of the text.
std::string decode_text(std::string bytes, std::string_view origin);

}  // namespace telquel
