#pragma once

#include <string>
#include <string_view>

// How editors and shells save text. `origin` names the text in errors, which are kBadFile.
namespace telquel {

// A whole file as UTF-8, without its byte-order mark. UTF-16 is converted if it has one. A zero byte is
// refused: it shows another encoding or a torn write, and the JSON parser would take it for the end.
std::string decode_text(std::string bytes, std::string_view origin);

// For the start of text that does not come whole, or not as a file. UTF-16 is refused.
std::string_view without_byte_order_mark(std::string_view start, std::string_view origin);

}  // namespace telquel
