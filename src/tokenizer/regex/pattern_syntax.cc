#include "tokenizer/regex/pattern_syntax.h"

#include <algorithm>

#include "base/error.h"

namespace telquel {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";
constexpr std::string_view kWordMembers = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Oniguruma's \w matches these characters too, but only outside a character class.
constexpr std::string_view kLatin1Numbers = "²³¹¼½¾";

class Translator {
 public:
  explicit Translator(std::string_view regex) : regex_(regex), rest_(regex) {}

  Pcre2Source run() {
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        escape();
      } else if (class_depth_ > 0) {
        inside_class();
      } else {
        outside_class();
      }
    }
    return source_;
  }

 private:
  [[noreturn]] void refuse(std::string_view feature) const {
    fail(ErrorCode::kUnsupported, "{} is not supported in the pattern {}", feature, quote(regex_));
  }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void copy(size_t length) { source_.text += take(length); }

  void rewrite(size_t length, std::string_view text) {
    take(length);
    source_.text += text;
  }

  size_t end_of_run(size_t from, std::string_view members) const {
    return std::min(rest_.find_first_not_of(members, from), rest_.size());
  }

  void outside_class() {
    if (rest_[0] == '[') {
      class_depth_ = 1;
      copy(rest_.starts_with("[^") ? 2 : 1);
      if (rest_.starts_with(']')) copy(1);
    } else if (rest_[0] == '{') {
      interval();
    } else if (rest_.starts_with("(?")) {
      // Oniguruma's option m (a dot matches a line break) is called s in PCRE2.
      std::string options(take(end_of_run(2, "imx-")));
      std::ranges::replace(options, 'm', 's');
      source_.text += options;
    } else {
      copy(1);
    }
  }

  void interval() {
    const size_t end = end_of_run(1, "0123456789,");
    if (end > 1 && rest_.substr(end).starts_with("}+")) refuse("a repeated interval, {n,m}+,");
    const bool lacks_minimum = end > 2 && rest_[1] == ',' && rest_.substr(end).starts_with('}');
    rewrite(1, lacks_minimum ? "{0" : "{");
  }

  // A nested character class only adds its members to the outer one, so its brackets are dropped.
  void inside_class() {
    if (rest_.starts_with("&&")) refuse("an intersection of classes, &&,");
    if (rest_.starts_with("[^")) refuse("a negated class inside a class");
    if (rest_.starts_with("[:")) refuse("a POSIX class");
    if (rest_[0] == '[') {
      ++class_depth_;
      take(1);
      if (rest_.starts_with('-')) rewrite(1, "\\-");
    } else if (rest_[0] == ']' && --class_depth_ > 0) {
      take(1);
    } else if (class_depth_ > 1 && rest_.starts_with("-]")) {
      rewrite(1, "\\-");
    } else {
      copy(1);
    }
  }

  void escape() {
    const char letter = rest_.size() > 1 ? rest_[1] : '\0';
    source_.uses_categories |= std::string_view("pPsSdDwWbB").find(letter) != std::string_view::npos;
    switch (letter) {
      case 'p':
      case 'P':
        return property();
      case 'w':
      case 'W':
      case 'b':
      case 'B':
        return word(letter);
      case 'u':
        if (end_of_run(2, kHexDigits) < 6) refuse("\\u without four digits");
        return rewrite(6, fmt::format("\\x{{{}}}", rest_.substr(2, 4)));
      case 'x':
        return copy(rest_.starts_with("\\x{") ? end_of_run(3, kHexDigits) : 2);
      case 'h':
        return rewrite(2, class_depth_ > 0 ? "0-9a-fA-F" : "[0-9a-fA-F]");
      case 'v':
        return rewrite(2, "\\x0B");
      case 'C':
      case 'E':
      case 'H':
      case 'K':
      case 'Q':
      case 'V':
        refuse(rest_.substr(0, 2));
      default:
        return copy(2);
    }
  }

  // Adds "sc:" to a script's name. In PCRE2, a bare name also matches the punctuation that the script shares
  // with other scripts.
  void property() {
    const size_t close = rest_.find('}');
    if (!rest_.substr(2).starts_with('{') || close == std::string_view::npos) refuse("\\p without braces");
    const size_t name = rest_[3] == '^' ? 4 : 3;
    copy(name);
    if (close - name > 2) source_.text += "sc:";
    copy(close - name + 1);
  }

  void word(char letter) {
    if (class_depth_ > 0) {
      if (letter == 'W') refuse("\\W inside a class");
      return letter == 'w' ? rewrite(2, kWordMembers) : copy(2);
    }
    const std::string set = fmt::format("[{}{}{}]", letter == 'W' ? "^" : "", kWordMembers, kLatin1Numbers);
    if (letter == 'w' || letter == 'W') return rewrite(2, set);
    rewrite(2, fmt::format("(?{0}(?<={1})(?!{1})|(?<!{1})(?={1}))", letter == 'b' ? ':' : '!', set));
  }

  std::string_view regex_;
  std::string_view rest_;
  int class_depth_ = 0;
  Pcre2Source source_;
};

}  // namespace

Pcre2Source translate_oniguruma(std::string_view regex) { return Translator(regex).run(); }

}  // namespace telquel
