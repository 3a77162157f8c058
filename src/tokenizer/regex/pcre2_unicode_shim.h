#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace telquel {

// Models are trained with patterns that know Unicode 16, while PCRE2 may know only Unicode 14, and takes
// U+180E for a space. Returns `text` with each character that it would misjudge replaced by an older one
// of the same category and length, so that matches in the copy hold for `text`; nothing if there is none.
std::optional<std::string> with_newer_unicode(std::string_view text);

}  // namespace telquel
