#include "chat/formats/python_constants.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"

namespace telquel {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

struct Lexeme {
  enum Kind { kWord, kString, kRawString, kSymbol };

  Kind kind;
  std::string_view text;  // for a string, the text between its quotes

  bool is(char symbol) const { return kind == kSymbol && text[0] == symbol; }
};

using Lexemes = std::span<const Lexeme>;

// Normalises line endings as Python does: CRLF and CR become LF, even inside string literals.
std::string with_line_feeds(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  return text;
}

bool is_word_byte(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         static_cast<uint8_t>(c) > 0x7F;
}

class Lexer {
 public:
  Lexer(std::string_view source, std::string_view origin) : source_(source), origin_(origin) {}

  bool done() const { return at_ >= source_.size(); }

  // The lexemes of the next logical line; none if the line is blank or indented.
  std::vector<Lexeme> read_line() {
    const size_t start = at_;
    std::vector<Lexeme> line;
    int64_t depth = 0;
    while (!done() && (source_[at_] != '\n' || depth > 0)) {
      const std::optional<Lexeme> lexeme = read_lexeme();
      if (!lexeme) continue;
      if (lexeme->is('(') || lexeme->is('[') || lexeme->is('{')) ++depth;
      if (lexeme->is(')') || lexeme->is(']') || lexeme->is('}')) --depth;
      line.push_back(*lexeme);
    }
    if (depth > 0) fail_unclosed("bracket", start);
    ++at_;
    if (source_[start] == ' ' || source_[start] == '\t') line.clear();
    return line;
  }

 private:
  // Returns nothing for white space or a comment. A string prefix other than r or u is read as a word, so an
  // f-string is never taken for a constant.
  std::optional<Lexeme> read_lexeme() {
    const std::string_view rest = source_.substr(at_);
    if (rest[0] == '#') {
      at_ += std::min(rest.find('\n'), rest.size());
      return std::nullopt;
    }
    if (std::string_view(" \t\f\n").find(rest[0]) != kNowhere || rest.starts_with("\\\n")) {
      at_ += rest[0] == '\\' ? 2 : 1;
      return std::nullopt;
    }
    const std::string_view word = rest.substr(0, std::ranges::find_if_not(rest, is_word_byte) - rest.begin());
    at_ += word.size();
    if (!done() && (source_[at_] == '"' || source_[at_] == '\'')) {
      if (word == "r" || word == "R") return Lexeme{Lexeme::kRawString, read_quoted()};
      if (word.empty() || word == "u" || word == "U") return Lexeme{Lexeme::kString, read_quoted()};
    }
    return word.empty() ? Lexeme{Lexeme::kSymbol, source_.substr(at_++, 1)} : Lexeme{Lexeme::kWord, word};
  }

  std::string_view read_quoted() {
    const size_t start = at_;
    const bool triple = source_.substr(at_, 3) == std::string(3, source_[at_]);
    const std::string_view quotes = source_.substr(at_, triple ? 3 : 1);
    const size_t begin = at_ += quotes.size();
    for (; !done() && (triple || source_[at_] != '\n'); at_ += source_[at_] == '\\' ? 2 : 1) {
      if (!source_.substr(at_).starts_with(quotes)) continue;
      return source_.substr(begin, std::exchange(at_, at_ + quotes.size()) - begin);
    }
    fail_unclosed("string", start);
  }

  [[noreturn]] void fail_unclosed(std::string_view what, size_t start) const {
    fail(ErrorCode::kBadFile, "{}: a {} on line {} is never closed; download the file again", origin_, what,
         1 + std::ranges::count(source_.substr(0, start), '\n'));
  }

  std::string_view source_;
  std::string_view origin_;
  size_t at_ = 0;
};

bool append_literal(const Lexeme& literal, std::string& text) {
  std::string_view rest = literal.text;
  while (literal.kind != Lexeme::kRawString) {
    const size_t backslash = rest.find('\\');
    if (backslash == kNowhere) break;
    text += rest.substr(0, backslash);
    rest.remove_prefix(backslash + 1);
    if (!append_python_escape(rest, text)) return false;
  }
  text += rest;
  return true;
}

bool take(Lexemes& rest, char symbol) {
  const bool found = !rest.empty() && rest[0].is(symbol);
  if (found) rest = rest.subspan(1);
  return found;
}

// Consumes string literals that are adjacent or joined by +, inside any number of parentheses, and returns
// their concatenation.
std::optional<std::string> take_string(Lexemes& rest) {
  const auto at_literal = [&] {
    return !rest.empty() && (rest[0].kind == Lexeme::kString || rest[0].kind == Lexeme::kRawString);
  };
  std::string text;
  int64_t depth = 0;
  do {
    while (take(rest, '(')) ++depth;
    if (!at_literal()) return std::nullopt;
    for (; at_literal(); rest = rest.subspan(1)) {
      if (!append_literal(rest[0], text)) return std::nullopt;
    }
    while (depth > 0 && take(rest, ')')) --depth;
  } while (take(rest, '+'));
  return depth == 0 ? std::optional(std::move(text)) : std::nullopt;
}

// Consumes a dict literal whose keys and values are strings. `rest` starts after the opening brace.
std::optional<PythonConstants::Strings> take_dict(Lexemes& rest) {
  PythonConstants::Strings dict;
  for (bool separated = true; !take(rest, '}'); separated = take(rest, ',')) {
    const std::optional<std::string> key = take_string(rest);
    if (!separated || !key || !take(rest, ':')) return std::nullopt;
    std::optional<std::string> value = take_string(rest);
    if (!value) return std::nullopt;
    dict[*key] = std::move(*value);
  }
  return dict;
}

// Reads a list or a tuple of strings, which must be all of `rest`.
std::optional<std::vector<std::string>> read_list(Lexemes rest) {
  const char close = take(rest, '[') ? ']' : take(rest, '(') ? ')' : '\0';
  std::vector<std::string> list;
  for (bool separated = close != '\0'; !take(rest, close); separated = take(rest, ',')) {
    std::optional<std::string> item = take_string(rest);
    if (!separated || !item) return std::nullopt;
    list.push_back(std::move(*item));
  }
  return rest.empty() ? std::optional(std::move(list)) : std::nullopt;
}

// Records a statement of the form NAME = constant. Any other statement that starts with a name, such as NAME
// += ..., makes that name's value unknown.
void read_statement(Lexemes line, PythonConstants& constants) {
  if (line.empty() || line[0].kind != Lexeme::kWord) return;
  const std::string name(line[0].text);
  constants.strings.erase(name);
  constants.dicts.erase(name);
  constants.lists.erase(name);

  Lexemes rest = line.subspan(1);
  if (take(rest, ':')) {
    while (!rest.empty() && !rest[0].is('=')) rest = rest.subspan(1);
  }
  if (!take(rest, '=')) return;
  const Lexemes value = rest;
  if (take(rest, '{')) {
    if (auto dict = take_dict(rest); dict && rest.empty()) constants.dicts[name] = std::move(*dict);
  } else if (auto text = take_string(rest); text && rest.empty()) {
    constants.strings[name] = std::move(*text);
  } else if (auto list = read_list(value)) {
    constants.lists[name] = std::move(*list);
  }
}

}  // namespace

bool append_python_escape(std::string_view& rest, std::string& text) {
  constexpr std::string_view kNames = "\\'\"abfnrtv";
  constexpr std::string_view kNamed = "\\'\"\a\b\f\n\r\t\v";
  const char name = rest[0];
  const size_t hex_digits = name == 'x' ? 2 : name == 'u' ? 4 : name == 'U' ? 8 : 0;
  if (hex_digits == 0 && (name < '0' || name > '7')) {
    if (const size_t at = kNames.find(name); at != kNowhere) {
      text += kNamed[at];
    } else if (name != '\n') {
      text += {'\\', name};
    }
    rest.remove_prefix(1);
    return name != 'N';
  }
  const std::string_view digits = hex_digits > 0 ? rest.substr(1, hex_digits) : rest.substr(0, 3);
  uint32_t code = 0;
  const char* end = std::from_chars(digits.begin(), digits.end(), code, hex_digits > 0 ? 16 : 8).ptr;
  if (std::cmp_less(end - digits.data(), hex_digits) || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
    return false;
  append_utf8(text, code);
  rest.remove_prefix(end - rest.data());
  return true;
}

PythonConstants read_python_constants(std::string_view source, std::string_view origin) {
  if (const size_t offset = find_invalid_utf8(source); offset != kNowhere)
    fail(ErrorCode::kBadFile, "{} is not valid UTF-8 at byte offset {}; save it as UTF-8", origin, offset);
  const std::string text = with_line_feeds(source);
  PythonConstants constants;
  for (Lexer lexer(text, origin); !lexer.done();) read_statement(lexer.read_line(), constants);
  return constants;
}

}  // namespace telquel
