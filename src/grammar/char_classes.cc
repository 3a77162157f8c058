#include "grammar/char_classes.h"

#include <utf8proc.h>

#include <map>

namespace telquel::constraint {
namespace {

std::map<std::string_view, CharSet> find_categories() {
  std::map<std::string_view, CharSet> categories;
  for (int32_t first = 0, last = 0; first <= static_cast<int32_t>(kLastUnicode); first = ++last) {
    const utf8proc_category_t category = utf8proc_category(first);
    while (last < static_cast<int32_t>(kLastUnicode) && utf8proc_category(last + 1) == category) ++last;
    categories[utf8proc_category_string(first)].push_back(
        {static_cast<char32_t>(first), static_cast<char32_t>(last)});
  }
  return categories;
}

CharSet unicode_word() {
  CharSet chars;
  for (const char* name : {"L", "M", "N", "Pc"}) chars = unite(chars, category_chars(name));
  return chars;
}

}  // namespace

CharSet category_chars(std::string_view name) {
  static const std::map<std::string_view, CharSet> categories = find_categories();
  CharSet chars;
  for (const auto& [own, set] : categories) {
    if (!name.empty() && own.starts_with(name)) chars = unite(chars, set);
  }
  return chars;
}

std::optional<CharSet> escape_class(char32_t letter, Dialect dialect) {
  const bool is_ecma = dialect == Dialect::kEcma;
  if (letter == 'D' || letter == 'W' || letter == 'S')
    return complement(*escape_class(letter - 'A' + 'a', dialect));
  if (letter == 'd') return is_ecma ? CharSet{{'0', '9'}} : category_chars("Nd");
  if (letter == 'w')
    return is_ecma ? CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}} : unicode_word();
  if (letter != 's') return std::nullopt;
  const CharSet common = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                          {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                          {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
  return unite(common, is_ecma ? CharSet{{0xFEFF, 0xFEFF}} : CharSet{{0x1C, 0x1F}, {0x85, 0x85}});
}

}  // namespace telquel::constraint
