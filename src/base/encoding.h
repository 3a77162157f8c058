#pragma once

#include <string>
#include <string_view>

// Text encodings and byte-order marks. Errors are kBadFile, and use `origin` as the text's name.
namespace telquel {

// Returns a whole file as UTF-8, without its byte-order mark. UTF-16 is converted if it starts with a
// byte-order mark. A zero byte is refused: it indicates another encoding or an interrupted write, and the
// JSON parser would take it for the end of the text.
std::string decode_text(std::string bytes, std::string_view origin);

// Removes a UTF-8 byte-order mark from the start of text that is streamed, or that does not come from a file.
// UTF-16 is refused.
std::string_view without_byte_order_mark(std::string_view start, std::string_view origin);

}  // namespace telquel
