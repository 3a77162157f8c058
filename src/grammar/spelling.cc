#include "grammar/spelling.h"

#include <span>

#include "chat/reply/markers.h"

namespace telquel::constraint {
namespace {

constexpr CharRange kBelowSurrogates{0x800, 0xD7FF}, kAboveSurrogates{0xE000, 0xFFFF};
constexpr CharRange kAstral{0x10000, kLastUnicode};

// One digit of an encoded code point. UTF-8 and JSON's \u escapes both split a code point into digits of a
// few bits, and write one byte for each digit.
struct Digit {
  int bits;
  int zero;  // added to the digit to give its byte or, if is_hex, its hexadecimal value
  bool is_hex = false;
  std::string_view before;  // literal text that precedes the digit
};

constexpr Digit kTail{6, 0x80};
constexpr Digit kHex{4, 0, true};
constexpr auto kEscape = std::to_array<Digit>({{4, 0, true, "\\u"}, kHex, kHex, kHex});
constexpr auto kEscapedPair = std::to_array<Digit>(
    {{0, 0xD, true, "\\u"}, {2, 8, true}, kHex, kHex, {0, 0xD, true, "\\u"}, {2, 0xC, true}, kHex, kHex});

// Returns the characters of `chars` that are in `range`, each with `origin` subtracted.
CharSet shifted(const CharSet& chars, CharRange range, char32_t origin) {
  CharSet part = clip(chars, range);
  for (CharRange& each : part) each = {each.first - origin, each.last - origin};
  return part;
}

// Adds a node that matches any of `numbers` written with `digits`. Values of the first digit that allow the
// same remaining digits share a node.
Node spell_numbers(Grammar& grammar, const CharSet& numbers, std::span<const Digit> digits) {
  if (numbers.empty()) return kNothing;
  if (digits.empty()) return kEmpty;
  const Digit& digit = digits[0];
  char32_t unit = 1;
  for (const Digit& later : digits.subspan(1)) unit <<= later.bits;
  grammar.budget().spend((size_t{1} << digit.bits) + numbers.size());
  std::map<CharSet, ByteSet> groups;
  for (int value = 0; value < 1 << digit.bits; ++value) {
    ByteSet& bytes = groups[shifted(numbers, {value * unit, (value + 1) * unit - 1}, value * unit)];
    const int place = digit.zero + value;
    if (!digit.is_hex) bytes.set(place);
    if (digit.is_hex) bytes.set("0123456789abcdef"[place]).set("0123456789ABCDEF"[place]);
  }
  std::vector<Node> ways;
  for (const auto& [rest, bytes] : groups) {
    if (!rest.empty())
      ways.push_back(
          grammar.sequence({grammar.bytes(bytes), spell_numbers(grammar, rest, digits.subspan(1))}));
  }
  return grammar.sequence({grammar.literal(digit.before), grammar.choice(ways)});
}

}  // namespace

// JSON's \u escapes for printable ASCII are not allowed: nobody writes \u0061 for a.
Node spell_chars(Grammar& grammar, const CharSet& chars, Encoding encoding) {
  const CharSet three_bytes = unite(clip(chars, kBelowSurrogates), clip(chars, kAboveSurrogates));
  std::vector<Node> ways = {
      spell_numbers(grammar, clip(chars, {0x80, 0x7FF}), std::array{Digit{5, 0xC0}, kTail}),
      spell_numbers(grammar, three_bytes, std::array{Digit{4, 0xE0}, kTail, kTail}),
      spell_numbers(grammar, clip(chars, kAstral), std::array{Digit{3, 0xF0}, kTail, kTail, kTail})};
  const bool is_json = encoding == Encoding::kJson || encoding == Encoding::kCanonicalJson;
  ByteSet single;
  for (char32_t c = 0; c < 0x100; ++c) {
    const char32_t meaning = c < 0x80 ? c : kFirstMarker + c;
    const bool is_marker = Markers::is_marker(static_cast<char>(c));
    const bool is_bare = c < 0x80 && (!is_json || (c >= ' ' && c != '"' && c != '\\'));
    single[c] =
        (is_bare || (is_marker && encoding == Encoding::kMarked)) && contains(chars, {meaning, meaning});
  }
  ways.push_back(grammar.bytes(single));
  if (!is_json) return grammar.choice(ways);

  constexpr std::u32string_view kNamed = U"\"\\/\b\f\n\r\t";
  constexpr std::string_view kNames = "\"\\/bfnrt";
  ByteSet names;
  for (size_t i = 0; i < kNamed.size(); ++i) names[kNames[i]] = contains(chars, {kNamed[i], kNamed[i]});
  if (encoding == Encoding::kCanonicalJson) names.reset('/');
  ways.push_back(grammar.sequence({grammar.literal("\\"), grammar.bytes(names)}));
  if (encoding == Encoding::kCanonicalJson) {
    std::array<ByteSet, 2> last_digits;  // the allowed last hex digit after \u000 and after \u001
    for (char32_t c = 0; c < ' '; ++c) {
      if (contains(chars, {c, c}) && kNamed.find(c) == std::u32string_view::npos)
        last_digits[c / 16].set("0123456789abcdef"[c % 16]);
    }
    ways.push_back(grammar.sequence({grammar.literal("\\u000"), grammar.bytes(last_digits[0])}));
    ways.push_back(grammar.sequence({grammar.literal("\\u001"), grammar.bytes(last_digits[1])}));
    return grammar.choice(ways);
  }
  ways.push_back(spell_numbers(
      grammar, unite(unite(clip(chars, {0, 0x1F}), clip(chars, {0x7F, 0x7FF})), three_bytes), kEscape));
  ways.push_back(spell_numbers(grammar, shifted(chars, kAstral, kAstral.first), kEscapedPair));
  return grammar.choice(ways);
}

}  // namespace telquel::constraint
