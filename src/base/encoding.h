#pragma once

#include <string>
#include <string_view>

namespace telquel {

// Returns UTF-8 text without its byte-order mark. Anything else throws kBadFile, with `origin` as the text's
// name. That includes a zero byte, which text does not have, and which a parser might take for the end.
std::string decode_text(std::string bytes, std::string_view origin);

}  // namespace telquel
