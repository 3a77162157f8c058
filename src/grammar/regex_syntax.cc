#include "grammar/regex_syntax.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/utf8.h"
#include "grammar/char_classes.h"

namespace telquel::constraint {
namespace {

using ExpressionKind = Expression::Kind;

constexpr int kDeepestGroup = 64;

CharSet single(char32_t c) { return {{c, c}}; }

class Parser {
 public:
  Parser(std::string_view pattern, Matches matches, Budget& budget)
      : chars_(to_chars(pattern)),
        rest_(chars_),
        budget_(budget),
        is_wide_(matches == Matches::kInSomeDialect) {
    budget.spend(32 * pattern.size());
  }

  Expression parse() && {
    Expression whole = choice(0);
    if (!rest_.empty()) invalid("an unmatched )");
    return whole;
  }

 private:
  [[noreturn]] static void invalid(std::string_view what) {
    fail(ErrorCode::kInvalidArgument, "has {}", what);
  }

  [[noreturn]] static void unsupported(std::string_view what) {
    fail(ErrorCode::kUnsupported, "has {}, which cannot be enforced", what);
  }

  bool take(std::u32string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t next() {
    if (rest_.empty()) invalid("an unfinished class or escape");
    const char32_t c = rest_[0];
    rest_.remove_prefix(1);
    return c;
  }

  Expression choice(int depth) {
    if (depth > kDeepestGroup) unsupported("groups that are nested too deeply");
    Expression result{.kind = ExpressionKind::kChoice};
    do {
      Expression& sequence = result.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')')
        sequence.parts.push_back(repeated(atom(depth)));
    } while (take(U"|"));
    return result;
  }

  Expression group_body(int depth) {
    Expression body = choice(depth + 1);
    if (!take(U")")) invalid("an unmatched (");
    return body;
  }

  Expression lookahead(bool is_negative, int depth) {
    Expression ahead{.kind = is_negative ? ExpressionKind::kNegativeLookahead : ExpressionKind::kLookahead};
    const bool outer = std::exchange(is_wide_, is_wide_ != is_negative);
    ahead.parts.push_back(group_body(depth));
    is_wide_ = outer;
    return ahead;
  }

  // In ECMA-262, $ matches only at the end of the text. In Python it also matches before a final \n, so
  // accept that too when a match in either dialect is enough (is_wide_).
  Expression end_of_text() const {
    Expression end{.kind = ExpressionKind::kEnd};
    if (!is_wide_) return end;
    const Expression last_line{.parts = {{ExpressionKind::kChars, single('\n')}, end}};
    return {.kind = ExpressionKind::kChoice,
            .parts = {end, {.kind = ExpressionKind::kLookahead, .parts = {last_line}}}};
  }

  Expression group(int depth) {
    if (take(U"?=")) return lookahead(/*is_negative=*/false, depth);
    if (take(U"?!")) return lookahead(/*is_negative=*/true, depth);
    if (take(U"?<=") || take(U"?<!")) unsupported("a lookbehind");
    if (take(U"?<") || take(U"?P<")) {
      while (next() != '>') {
      }
    } else if (!take(U"?:") && take(U"?")) {
      unsupported("flags or a special group");
    }
    return group_body(depth);
  }

  Expression atom(int depth) {
    if (take(U"^") || take(U"\\A")) return {.kind = ExpressionKind::kStart};
    if (take(U"$")) return end_of_text();
    if (take(U"\\Z") || take(U"\\z")) return {.kind = ExpressionKind::kEnd};
    if (take(U"(")) return group(depth);
    if (quantifier()) invalid("a quantifier with nothing to repeat");
    if (rest_.starts_with(U"\\b") || rest_.starts_with(U"\\B")) unsupported("a word boundary");
    if (is_wide_ && take(U".")) return {ExpressionKind::kChars, complement(single('\n'))};
    if (take(U"."))
      return {ExpressionKind::kChars, complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
    return {ExpressionKind::kChars, chars_in_both_dialects()};
  }

  // Parses one character or class, and returns the union (if is_wide_) or intersection of its meanings in the
  // two dialects. Most classes mean the same in both, and so skip the costly Unicode tables.
  CharSet chars_in_both_dialects() {
    const std::u32string_view start = rest_;
    const auto read = [&](Dialect dialect) {
      rest_ = start;
      return take(U"[") ? char_class(dialect) : member(dialect);
    };
    CharSet ecma = read(Dialect::kEcma);
    const std::u32string_view spelling = start.substr(0, start.size() - rest_.size());
    const auto has = [&](std::u32string_view part) {
      return spelling.find(part) != std::u32string_view::npos;
    };
    const bool wants_more = is_wide_ || spelling.starts_with(U"[^");
    if (!has(U"\\s") && !has(U"\\S") && !has(U"\\D") && !has(U"\\W") && !(wants_more && has(U"\\")))
      return ecma;
    const CharSet unicode = read(Dialect::kUnicode);
    return is_wide_ ? unite(ecma, unicode) : complement(unite(complement(ecma), complement(unicode)));
  }

  std::optional<int> number() {
    std::optional<int64_t> value;
    while (!rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9')
      value = std::min<int64_t>(value.value_or(0) * 10 + (next() - '0'), kUnbounded - 1);
    return value;
  }

  std::optional<std::pair<int, int>> quantifier() {
    if (take(U"*")) return std::pair(0, kUnbounded);
    if (take(U"+")) return std::pair(1, kUnbounded);
    if (take(U"?")) return std::pair(0, 1);
    const std::u32string_view before = rest_;
    if (take(U"{")) {
      const std::optional<int> min = number();
      const std::optional<int> max = take(U",") ? number().value_or(kUnbounded) : min;
      if (max && take(U"}")) return std::pair(min.value_or(0), *max);
    }
    rest_ = before;  // not a quantifier, so the brace is a literal
    return std::nullopt;
  }

  Expression repeated(Expression part) {
    const std::optional<std::pair<int, int>> counts = quantifier();
    if (!counts) return part;
    if (counts->first > counts->second) invalid("a quantifier whose numbers are out of order");
    take(U"?");  // a lazy quantifier accepts the same texts
    Expression repeat{.kind = ExpressionKind::kRepeat, .min = counts->first, .max = counts->second};
    repeat.parts.push_back(std::move(part));
    return repeat;
  }

  CharSet char_class(Dialect dialect) {
    const bool negated = take(U"^");
    std::vector<CharRange> ranges;
    const auto is_single = [](const CharSet& set) { return set.size() == 1 && set[0].first == set[0].last; };
    while (!take(U"]")) {
      if (rest_.starts_with(U"[:")) unsupported("a POSIX class");
      CharSet set = member(dialect);
      if (is_single(set) && !rest_.starts_with(U"-]") && take(U"-")) {
        const CharSet end = member(dialect);
        if (is_single(end) && end[0].first < set[0].first) invalid("a range that is out of order");
        set.push_back(is_single(end) ? CharRange{set[0].first, end[0].first} : CharRange{'-', '-'});
        set.insert(set.end(), end.begin(), end.end());
      }
      ranges.insert(ranges.end(), set.begin(), set.end());
    }
    return negated ? complement(normalize(ranges)) : normalize(ranges);
  }

  CharSet member(Dialect dialect) {
    if (!take(U"\\")) return single(next());
    const char32_t c = next();
    if (const std::optional<CharSet> set = escape_class(c, dialect)) {
      budget_.spend(32 * set->size());
      return *set;
    }
    if (const size_t at = std::u32string_view(U"0btnvfr").find(c); at != std::u32string_view::npos)
      return single(U"\0\b\t\n\v\f\r"[at]);
    if (c == 'x') return single(hex(2));
    if (c == 'u') return single(unicode_escape());
    if (c == 'p' || c == 'P') return c == 'p' ? property() : complement(property());
    if (c == 'k' || (c >= '1' && c <= '9')) unsupported("a backreference");
    if ((c | 0x20) >= 'a' && (c | 0x20) <= 'z')
      unsupported(fmt::format("the escape \\{}", static_cast<char>(c)));
    return single(c);
  }

  CharSet property() {
    std::string name;
    if (!take(U"{")) append_utf8(name, next());
    for (const bool is_braced = name.empty(); is_braced && !take(U"}");) append_utf8(name, next());
    CharSet chars = category_chars(name);
    if (chars.empty()) unsupported("a Unicode property that is not a category such as L or Lu");
    budget_.spend(32 * chars.size());
    return chars;
  }

  char32_t hex(int digits) {
    char32_t value = 0;
    for (int i = 0; i < digits; ++i) {
      const size_t at = std::u32string_view(U"0123456789abcdefABCDEF").find(next());
      if (at == std::u32string_view::npos) invalid("a bad hexadecimal escape");
      value = value * 16 + (at < 16 ? at : at - 6);
    }
    return value;
  }

  char32_t unicode_escape() {
    if (take(U"{")) {
      const size_t digits = rest_.find('}');
      const char32_t code = digits >= 1 && digits <= 6 ? hex(static_cast<int>(digits)) : kLastChar;
      if (code > kLastUnicode || !take(U"}")) invalid("a bad \\u{} escape");
      return code;
    }
    const char32_t high = hex(4);
    const std::u32string_view before = rest_;
    if (high >> 10 == 0xD800 >> 10 && take(U"\\u")) {
      const char32_t low = hex(4);
      if (low >> 10 == 0xDC00 >> 10) return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
    }
    rest_ = before;
    return high;
  }

  std::u32string chars_;
  std::u32string_view rest_;
  Budget& budget_;
  bool is_wide_;  // whether a match in one dialect is enough; a negative lookahead inverts it
};

}  // namespace

Expression parse_regex(std::string_view pattern, Matches matches, Budget& budget) {
  return Parser(pattern, matches, budget).parse();
}

}  // namespace telquel::constraint
