#include "jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "jinja/characters.h"

namespace telquel::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr int64_t kLargestSource = 1'000'000;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

size_t skip_space(std::string_view text, size_t at) {
  while (at < text.size() && is_space(character_at(text, at).code)) at = character_at(text, at).end;
  return at;
}

std::string_view without_space_at_end(std::string_view text) {
  while (!text.empty() && is_space(character_before(text, text.size()).code)) {
    text = text.substr(0, character_before(text, text.size()).begin);
  }
  return text;
}

// Converts every line ending to \n, and drops a final one, as Jinja does.
std::string normalize_newlines(std::string_view source) {
  std::string result;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) result += source[at] == '\r' ? '\n' : source[at];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    if (const size_t bad = find_invalid_utf8(source_); bad != kNone) {
      move_to(bad);
      syntax_error(line_, "the template is not valid UTF-8");
    }
    while (at_ < source_.size()) {
      size_t open = source_.find('{', at_);
      while (open != kNone && char_at(open + 1) != '{' && char_at(open + 1) != '%' &&
             char_at(open + 1) != '#') {
        open = source_.find('{', open + 1);
      }
      read_text(std::min(open, source_.size()));
      if (open != kNone) read_markup();
    }
    add(Token::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char char_at(size_t at) const { return at < source_.size() ? source_[at] : '\0'; }
  bool has(size_t at, std::string_view text) const { return source_.substr(at).starts_with(text); }
  size_t after_sign(size_t at) const { return char_at(at) == '-' || char_at(at) == '+' ? at + 1 : at; }
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  void move_to(size_t at) {
    line_ += static_cast<int>(std::ranges::count(source_.substr(at_, at - at_), '\n'));
    at_ = at;
  }

  // Emits the text before the tag that opens at `end`, without the white space that the tag strips.
  void read_text(size_t end) {
    std::string_view text = source_.substr(at_, end - at_);
    const size_t line_start = text.rfind('\n') + 1;
    const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
    const bool strips_indent = end < source_.size() && char_at(end + 1) != '{' && char_at(end + 2) != '+';
    if (char_at(end + 2) == '-') {
      text = without_space_at_end(text);
    } else if (strips_indent && starts_line && skip_space(text, line_start) == text.size()) {
      text = text.substr(0, line_start);
    }
    if (!text.empty()) add(Token::kText, text);
    move_to(end);
  }

  // If `closer` is at `at`, optionally after a - or +, returns the offset at which text resumes. Otherwise
  // returns kNone.
  size_t after_closer(size_t at, std::string_view closer) const {
    const bool is_print = closer == "}}";
    if (!has(after_sign(at), closer) || (is_print && char_at(at) == '+')) return kNone;
    const size_t end = after_sign(at) + closer.size();
    if (char_at(at) == '-') return skip_space(source_, end);
    return !is_print && char_at(at) != '+' && char_at(end) == '\n' ? end + 1 : end;
  }

  // If the tag that opens at `open` holds only `word`, returns the offset of its closer. Otherwise returns
  // kNone.
  size_t closer_of_bare_tag(size_t open, std::string_view word) const {
    const size_t start = skip_space(source_, after_sign(open + 2));
    if (!has(start, word)) return kNone;
    const size_t closer = skip_space(source_, start + word.size());
    return has(after_sign(closer), "%}") ? closer : kNone;
  }

  void read_markup() {
    const char kind = source_[at_ + 1];
    if (kind == '#') return skip_comment();
    if (const size_t closer = closer_of_bare_tag(at_, "raw"); kind == '%' && closer != kNone)
      return read_raw(closer);
    add(kind == '%' ? Token::kOpenTag : Token::kOpenPrint, source_.substr(at_, 2));
    move_to(after_sign(at_ + 2));
    read_code(kind == '%' ? "%}" : "}}");
  }

  void skip_comment() {
    const size_t start = after_sign(at_ + 2);
    const size_t closer = source_.find("#}", start);
    if (closer == kNone) syntax_error(line_, "a comment is never closed");
    move_to(after_closer(closer > start && after_sign(closer - 1) == closer ? closer - 1 : closer, "#}"));
  }

  void read_raw(size_t closer) {
    move_to(char_at(closer) == '-' ? after_closer(closer, "%}") : after_sign(closer) + 2);
    for (size_t open = source_.find("{%", at_); open != kNone; open = source_.find("{%", open + 2)) {
      if (const size_t end = closer_of_bare_tag(open, "endraw"); end != kNone) {
        read_text(open);
        return move_to(after_closer(end, "%}"));
      }
    }
    if (at_ < source_.size()) syntax_error(line_, "a raw block is never closed");
  }

  void read_code(std::string_view closer) {
    const int first_line = line_;
    int open_braces = 0;
    while (move_to(skip_space(source_, at_)), at_ < source_.size()) {
      if (const size_t end = after_closer(at_, closer); end != kNone && open_braces <= 0) {
        add(Token::kClose, closer);
        return move_to(end);
      }
      const char c = source_[at_];
      open_braces += int{c == '{'} - int{c == '}'};
      if (c == '"' || c == '\'') {
        read_string();
      } else if (is_digit(c)) {
        read_number();
      } else if (const size_t end = end_of_name(); end > at_) {
        add(Token::kName, source_.substr(at_, end - at_));
        move_to(end);
      } else {
        read_symbol();
      }
    }
    syntax_error(first_line, fmt::format("a {} is missing", closer));
  }

  size_t end_of_name() const {
    size_t end = at_;
    while (end < source_.size()) {
      const Character c = character_at(source_, end);
      if (!is_letter(c.code) && !is_decimal(c.code) && c.code != '_') break;
      end = c.end;
    }
    return end;
  }

  size_t end_of_digits(size_t at) const {
    while (is_digit(char_at(at)) || (char_at(at) == '_' && is_digit(char_at(at + 1)))) ++at;
    return at;
  }

  void read_number() {
    const bool has_base = source_[at_] == '0' && std::string_view("xXoObB").find(char_at(at_ + 1)) != kNone;
    const size_t whole = has_base ? end_of_name() : end_of_digits(at_);
    size_t end = whole;
    if (!has_base && source_[at_ - 1] != '.') {  // items.0.1 is two lookups, not the float 0.1
      if (char_at(end) == '.' && is_digit(char_at(end + 1))) end = end_of_digits(end + 1);
      if ((char_at(end) == 'e' || char_at(end) == 'E') && is_digit(char_at(after_sign(end + 1)))) {
        end = end_of_digits(after_sign(end + 1));
      }
    }
    add(end == whole ? Token::kInteger : Token::kFloat, source_.substr(at_, end - at_));
    std::erase(tokens_.back().text, '_');
    move_to(end);
  }

  void read_symbol() {
    size_t length = std::string_view("+-*/%~[](){}<>=.:|,").find(source_[at_]) != kNone ? 1 : 0;
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (has(at_, pair)) length = 2;
    }
    if (length == 0) {
      syntax_error(line_, "unexpected " + quote(source_.substr(at_, character_at(source_, at_).end - at_)));
    }
    add(Token::kSymbol, source_.substr(at_, length));
    move_to(at_ + length);
  }

  void read_string() {
    std::string text;
    size_t at = at_ + 1;
    while (char_at(at) != source_[at_]) {
      if (at + 1 >= source_.size()) syntax_error(line_, "a string is never closed");
      if (source_[at] == '\\') {
        at = read_escape(at + 1, text);
      } else {
        text += source_[at++];
      }
    }
    add(Token::kString, text);
    move_to(at + 1);
  }

  // Decodes the escape that starts at `at`, just after a backslash, and appends it to `text`. Returns the
  // offset after the escape.
  size_t read_escape(size_t at, std::string& text) const {
    const char c = source_[at];
    if (c == '\n') return at + 1;
    if (const size_t named = std::string_view("\\'\"abfnrtv").find(c); named != kNone) {
      text += "\\'\"\a\b\f\n\r\t\v"[named];
      return at + 1;
    }
    if (c == 'N') syntax_error(line_, "the escape \\N is not supported", ErrorCode::kUnsupported);
    const bool octal = c >= '0' && c <= '7';
    const size_t count = octal ? 3 : c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (count == 0) {
      text += '\\';
      return at;
    }
    const std::string_view digits = source_.substr(octal ? at : at + 1, count);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr;
    if ((!octal && end != digits.end()) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      syntax_error(line_, fmt::format("the escape \\{} does not name a character", octal ? '0' : c));
    }
    append_utf8(text, code);
    return end - source_.data();
  }

  std::string_view source_;
  size_t at_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (std::ssize(source) > kLargestSource)
    syntax_error(1, "a template may be at most " + format_bytes(kLargestSource));
  return Lexer(normalize_newlines(source)).run();
}

void syntax_error(int line, std::string_view reason, ErrorCode code) {
  fail(code, "line {}: {}", line, reason);
}

}  // namespace telquel::jinja
