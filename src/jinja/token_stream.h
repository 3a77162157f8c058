#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/lexer.h"

namespace telquel::jinja {

// The parser's cursor over the tokens. A `word` argument is the text of a name or a symbol.
class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  int line() const { return peek().line; }
  size_t position() const { return at_; }
  std::span<const Token> since(size_t position) const {
    return std::span(tokens_).subspan(position, at_ - position);
  }

  bool at(Token::Kind kind) const { return peek().kind == kind; }
  bool at(std::string_view word, size_t ahead = 0) const;

  const Token& take();
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect(Token::Kind kind, std::string_view description);
  [[noreturn]] void fail_expecting(std::string_view description) const;

  // An RAII guard that counts one level of the parser's recursion, and throws if the nesting is too deep.
  class Level {
   public:
    explicit Level(TokenStream& stream);
    ~Level() { --stream_.depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    TokenStream& stream_;
  };

 private:
  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace telquel::jinja
