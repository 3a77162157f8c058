#include "jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "jinja/characters.h"

namespace telquel::jinja {
namespace {

// Moves one end of a range of `text` inwards, past the characters for which `matches` is true.
template <class Matches>
ByteRange skip(std::string_view text, ByteRange range, Side side, const Matches& matches) {
  while (range.begin < range.end) {
    const Character c =
        side == Side::kLeft ? character_at(text, range.begin) : character_before(text, range.end);
    if (!matches(c)) break;
    range = side == Side::kLeft ? ByteRange{c.end, range.end} : ByteRange{range.begin, c.begin};
  }
  return range;
}

Items split_at_space(const Text& text, int64_t limit, Side from) {
  const auto space = [](const Character& c) { return is_space(c.code); };
  Items parts;
  ByteRange rest{0, text.size()};
  while (rest = skip(text.view(), rest, from, space), rest.begin < rest.end) {
    if (std::ssize(parts) == limit) {
      parts.emplace_back(text.part(rest.begin, rest.end));
      break;
    }
    const ByteRange after = skip(text.view(), rest, from, std::not_fn(space));
    parts.emplace_back(from == Side::kLeft ? text.part(rest.begin, after.begin)
                                           : text.part(after.end, rest.end));
    rest = after;
  }
  return parts;
}

Items split_at(const Text& text, std::string_view separator, int64_t limit, Side from) {
  if (separator.empty()) refuse("a string cannot be split at an empty separator");
  Items parts;
  ByteRange rest{0, text.size()};
  while (std::ssize(parts) != limit) {
    const std::string_view searched = text.view().substr(0, rest.end);
    const size_t at =
        from == Side::kLeft ? find(searched, separator, rest.begin) : find_last(searched, separator);
    if (at == kNowhere) break;
    ByteRange part{rest.begin, at};
    rest.begin = at + separator.size();
    if (from == Side::kRight) std::swap(part, rest);
    parts.emplace_back(text.part(part.begin, part.end));
  }
  parts.emplace_back(text.part(rest.begin, rest.end));
  return parts;
}

bool ends_line(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

}  // namespace

size_t find(std::string_view text, std::string_view needle, size_t from) {
  if (needle.empty()) return from;
  if (needle.size() > text.size() - from) return kNowhere;
  // Unlike string_view::find, memmem takes linear time on any input.
  const void* match = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  const size_t at = match == nullptr ? kNowhere : static_cast<const char*>(match) - text.data();
  Sandbox::spend(1 + (std::min(at, text.size()) - from + needle.size()) / 16);
  return at;
}

size_t find_last(std::string_view text, std::string_view needle) {
  for (; text.size() >= needle.size(); text.remove_suffix(1)) {
    Sandbox::spend_on_bytes(needle.size());
    if (text.ends_with(needle)) return text.size() - needle.size();
  }
  return kNowhere;
}

Text strip(const Text& text, const Value& characters, Side side) {
  const bool space = characters.is(Type::kNone);
  const std::string_view unwanted = space ? "" : characters.view();
  const auto matches = [&](const Character& c) {
    return space ? is_space(c.code)
                 : find(unwanted, text.view().substr(c.begin, c.end - c.begin)) != kNowhere;
  };
  ByteRange kept{0, text.size()};
  if (side != Side::kRight) kept = skip(text.view(), kept, Side::kLeft, matches);
  if (side != Side::kLeft) kept = skip(text.view(), kept, Side::kRight, matches);
  return text.part(kept.begin, kept.end);
}

Items split(const Text& text, const Value& separator, int64_t limit, Side from) {
  Items parts = separator.is(Type::kNone) ? split_at_space(text, limit, from)
                                          : split_at(text, separator.view(), limit, from);
  if (from == Side::kRight) std::ranges::reverse(parts);
  return parts;
}

Items split_lines(const Text& text, bool keep_ends) {
  Items lines;
  size_t begin = 0;
  for_each_character(text.view(), [&](const Character& c) {
    if (c.begin < begin || !ends_line(c.code)) return;
    const size_t end = text.view().substr(c.begin).starts_with("\r\n") ? c.end + 1 : c.end;
    lines.emplace_back(text.part(begin, keep_ends ? end : c.begin));
    begin = end;
  });
  if (begin < text.size()) lines.emplace_back(text.part(begin, text.size()));
  return lines;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit) {
  Text result;
  size_t copied = 0;
  size_t from = 0;
  for (int64_t count = 0; count != limit; ++count) {
    const size_t at = find(text.view(), old, from);
    if (at == kNowhere) break;
    result.append(text, copied, at);
    result.append(replacement);
    copied = at + old.size();
    if (at == text.size()) break;
    from = old.empty() ? character_at(text.view(), at).end : copied;
  }
  result.append(text, copied, text.size());
  return result;
}

Text join(const Items& strings, const Text& separator) {
  Sandbox::spend(strings.size());
  Text result;
  for (const Value& string : strings) {
    if (&string != strings.data()) result.append(separator);
    result.append(string.text());
  }
  return result;
}

size_t repeated_size(size_t size, int64_t count) {
  constexpr size_t kHuge = size_t{1} << 48;
  return size == 0 || count <= 0 ? 0 : size * std::min<size_t>(count, kHuge / size);
}

Text repeat(const Text& text, int64_t count) {
  const size_t size = repeated_size(text.size(), count);
  Text result;
  result.reserve(size);
  while (result.size() < size) {
    Sandbox::spend(1);
    result.append(text);
  }
  return result;
}

Text pad(const Text& text, int64_t left, int64_t right, const Text& fill) {
  if (count_characters(fill.view()) != 1) refuse("the fill must be one character");
  Text result = repeat(fill, left);
  result.append(text);
  result.append(repeat(fill, right));
  return result;
}

Text center(const Text& text, int64_t width, const Text& fill) {
  const int64_t room = room_in(text, width);
  const int64_t left = room / 2 + (room & width & 1);
  return pad(text, left, room - left, fill);
}

int64_t room_in(const Text& text, int64_t width) {
  const int64_t length = count_characters(text.view());
  return width > length ? width - length : 0;
}

Text escape_html(const Text& text) {
  using Entity = std::pair<std::string_view, std::string_view>;
  Text result = text;
  for (const auto& [character, entity] : std::initializer_list<Entity>{
           {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    result = replace(result, character, Text(entity), -1);
  }
  return result;
}

}  // namespace telquel::jinja
