#include "base/glob.h"

#include <algorithm>

namespace telquel {
namespace {

// Matches one alternative. On a mismatch it is enough to backtrack to the latest *, and to let that match one
// more character.
bool matches_one(std::string_view pattern, std::string_view name) {
  constexpr size_t kNone = std::string_view::npos;
  size_t p = 0;
  size_t n = 0;
  size_t after_star = kNone;
  size_t star_end = 0;
  while (p < pattern.size() || n < name.size()) {
    const char wanted = p < pattern.size() ? pattern[p] : '\0';
    const size_t digits_end =
        wanted == '#' ? std::min(name.find_first_not_of("0123456789", n), name.size()) : n;
    if (wanted == '*') {
      after_star = ++p;
      star_end = n;
    } else if (digits_end > n) {
      ++p;
      n = digits_end;
    } else if (p < pattern.size() && n < name.size() && wanted == name[n]) {
      ++p;
      ++n;
    } else if (after_star != kNone && star_end < name.size()) {
      p = after_star;
      n = ++star_end;
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace

bool matches_glob(std::string_view pattern, std::string_view name) {
  for (size_t begin = 0; begin <= pattern.size();) {
    const size_t end = std::min(pattern.find('|', begin), pattern.size());
    if (matches_one(pattern.substr(begin, end - begin), name)) return true;
    begin = end + 1;
  }
  return false;
}

}  // namespace telquel
