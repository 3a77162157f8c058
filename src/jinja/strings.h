#pragma once

#include <string_view>

#include "jinja/value.h"

// Python's operations on strings. Each byte of a result keeps its Origin (see text.h).
namespace telquel::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

size_t find(std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last(std::string_view text, std::string_view needle);

enum class Side { kLeft, kRight, kBoth };

// Passing None as `characters` or `separator` means white space. A negative `limit` means no limit.
Text strip(const Text& text, const Value& characters, Side side);
Items split(const Text& text, const Value& separator, int64_t limit, Side from);
Items split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit);
Text join(const Items& strings, const Text& separator);

// Returns size * count, saturating at a size that the Sandbox will refuse.
size_t repeated_size(size_t size, int64_t count);
Text repeat(const Text& text, int64_t count);
Text pad(const Text& text, int64_t left, int64_t right, const Text& fill);
Text center(const Text& text, int64_t width, const Text& fill);
// The number of characters needed to pad `text` to `width`, or 0 if it is long enough already.
int64_t room_in(const Text& text, int64_t width);

Text escape_html(const Text& text);

}  // namespace telquel::jinja
