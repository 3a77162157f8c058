#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace telquel {

// Models are trained with regex engines that know Unicode 16, while PCRE2 may know only Unicode 14, and
// treats U+180E as a space. This returns a copy of `text` in which each character that PCRE2 would
// misclassify is replaced by an older one of the same category and byte length. Match offsets in the copy are
// therefore valid for `text`. Returns nullopt if nothing needs replacing.
std::optional<std::string> with_newer_unicode(std::string_view text);

}  // namespace telquel
