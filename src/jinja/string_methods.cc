#include <algorithm>

#include "jinja/access.h"
#include "jinja/characters.h"
#include "jinja/formatting.h"
#include "jinja/methods.h"
#include "jinja/strings.h"

namespace telquel::jinja {
namespace {

// The arguments of a string method such as find(sub, start, end): the needle, and the range to search.
struct Search {
  Search(const Value& self, const Arguments& arguments) {
    const auto [wanted, start, end] = arguments.bind({{"sub"}, {"start", Value()}, {"end", Value()}});
    const std::string_view text = self.view();
    const size_t first = start.is(Type::kNone) ? 0 : offset_of(text, start.integer());
    const size_t last = end.is(Type::kNone) ? text.size() : offset_of(text, end.integer());
    needle = wanted;
    possible = first <= last && (start.is(Type::kNone) || start.integer() <= length(self));
    before = text.substr(0, first);
    if (possible) window = text.substr(first, last - first);
  }

  Value needle;
  bool possible;
  std::string_view before, window;
};

template <Side From>
Value find_in(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const std::string_view needle = search.needle.view();
  const size_t at = From == Side::kLeft ? find(search.window, needle) : find_last(search.window, needle);
  if (!search.possible || at == kNowhere) return int64_t{-1};
  return count_characters(search.before) + count_characters(search.window.substr(0, at));
}

template <Side From>
Value index_in(const Value& self, const Arguments& arguments) {
  Value index = find_in<From>(self, arguments);
  if (index.integer() < 0) refuse("index() did not find the substring");
  return index;
}

Value count_in(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const std::string_view needle = search.needle.view();
  if (needle.empty()) return search.possible ? count_characters(search.window) + 1 : 0;
  int64_t count = 0;
  for (size_t at = 0; (at = find(search.window, needle, at)) != kNowhere; at += needle.size()) ++count;
  return count;
}

bool has_at(Side side, std::string_view text, std::string_view affix) {
  Sandbox::spend_on_bytes(affix.size());
  return side == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side At>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const auto matches = [&](const Value& affix) {
    return has_at(At, search.window, affix.view()) && search.possible;
  };
  return Value::boolean(search.needle.is(Type::kTuple) ? std::ranges::any_of(search.needle.items(), matches)
                                                       : matches(search.needle));
}

template <Side At>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const Value affix = arguments.only("affix");
  if (!has_at(At, self.view(), affix.view())) return self;
  const size_t begin = At == Side::kLeft ? affix.text().size() : 0;
  return self.text().part(begin, begin + self.text().size() - affix.text().size());
}

template <Side At>
Value stripped(const Value& self, const Arguments& arguments) {
  return strip(self.text(), arguments.bind({{"chars", Value()}})[0], At);
}

template <Side From>
Value split_up(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", Value()}, {"maxsplit", int64_t{-1}}});
  return split(self.text(), separator, limit.integer(), From);
}

Value lines(const Value& self, const Arguments& arguments) {
  return split_lines(self.text(), arguments.bind({{"keepends", Value()}})[0].truthy());
}

template <Side From>
Value partition(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.only("sep");
  Items parts = split(self.text(), separator.text(), 1, From);
  if (parts.size() == 1) {
    parts.insert(From == Side::kLeft ? parts.end() : parts.begin(), 2, Text());
  } else {
    const size_t at = parts[0].text().size();
    parts.insert(parts.begin() + 1, self.text().part(at, at + separator.text().size()));
  }
  return {std::move(parts), Type::kTuple};
}

Value replaced(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind({{"old"}, {"new"}, {"count", int64_t{-1}}});
  return replace(self.text(), old.view(), replacement.text(), limit.integer());
}

Value joined(const Value& self, const Arguments& arguments) {
  return join(iterate(arguments.only("iterable")), self.text());
}

Value formatted(const Value& self, const Arguments& arguments) {
  return format_with_braces(self.text(), arguments);
}

template <Side To>
Value justified(const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind({{"width"}, {"fillchar", Text(" ")}});
  if (To == Side::kBoth) return center(self.text(), width.integer(), fill.text());
  const int64_t room = room_in(self.text(), width.integer());
  return pad(self.text(), To == Side::kRight ? room : 0, To == Side::kLeft ? room : 0, fill.text());
}

Value zero_filled(const Value& self, const Arguments& arguments) {
  const Text& text = self.text();
  const size_t sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  Text result = text.part(0, sign);
  result.append(repeat(Text("0"), room_in(text, arguments.only("width").integer())));
  result.append(text, sign, text.size());
  return result;
}

template <Casing To>
Value cased(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return change_case(self.text(), To);
}

using Class = bool (*)(char32_t);

bool is_any(char32_t) { return true; }
bool is_ascii(char32_t code) { return code < 0x80; }
bool is_alphanumeric(char32_t code) { return is_letter(code) || is_numeral(code); }

// Implements isalpha() and the like: whether every character of the class `Among` is also `Wanted`. The
// result is `IfNone` if the string has no such character.
template <Class Wanted, Class Among = is_any, bool IfNone = false>
Value consists_of(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  bool any = IfNone;
  bool all = true;
  for_each_character(self.view(), [&](const Character& c) {
    if (!Among(c.code)) return;
    any = true;
    all = all && Wanted(c.code);
  });
  return Value::boolean(any && all);
}

}  // namespace

const Builtins& string_methods() {
  static const Builtins methods = {
      {"capitalize", cased<Casing::kCapitalize>},
      {"center", justified<Side::kBoth>},
      {"count", count_in},
      {"endswith", has_affix<Side::kRight>},
      {"find", find_in<Side::kLeft>},
      {"format", formatted},
      {"index", index_in<Side::kLeft>},
      {"isalnum", consists_of<is_alphanumeric>},
      {"isalpha", consists_of<is_letter>},
      {"isascii", consists_of<is_ascii, is_any, true>},
      {"isdecimal", consists_of<is_decimal>},
      {"isdigit", consists_of<is_decimal>},
      {"islower", consists_of<is_lower, is_cased>},
      {"isnumeric", consists_of<is_numeral>},
      {"isprintable", consists_of<is_printable, is_any, true>},
      {"isspace", consists_of<is_space>},
      {"isupper", consists_of<is_upper, is_cased>},
      {"join", joined},
      {"ljust", justified<Side::kLeft>},
      {"lower", cased<Casing::kLower>},
      {"lstrip", stripped<Side::kLeft>},
      {"partition", partition<Side::kLeft>},
      {"removeprefix", remove_affix<Side::kLeft>},
      {"removesuffix", remove_affix<Side::kRight>},
      {"replace", replaced},
      {"rfind", find_in<Side::kRight>},
      {"rindex", index_in<Side::kRight>},
      {"rjust", justified<Side::kRight>},
      {"rpartition", partition<Side::kRight>},
      {"rsplit", split_up<Side::kRight>},
      {"rstrip", stripped<Side::kRight>},
      {"split", split_up<Side::kLeft>},
      {"splitlines", lines},
      {"startswith", has_affix<Side::kLeft>},
      {"strip", stripped<Side::kBoth>},
      {"swapcase", cased<Casing::kSwap>},
      {"title", cased<Casing::kTitle>},
      {"upper", cased<Casing::kUpper>},
      {"zfill", zero_filled},
  };
  return methods;
}

}  // namespace telquel::jinja
