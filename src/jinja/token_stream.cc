#include "jinja/token_stream.h"

namespace telquel::jinja {

bool TokenStream::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::kName || token.kind == Token::kSymbol) && token.text == word;
}

const Token& TokenStream::take() { return at(Token::kEnd) ? peek() : tokens_[at_++]; }

bool TokenStream::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void TokenStream::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(quote(word));
}

const std::string& TokenStream::expect(Token::Kind kind, std::string_view description) {
  if (!at(kind)) fail_expecting(description);
  return take().text;
}

void TokenStream::fail_expecting(std::string_view description) const {
  syntax_error(line(), fmt::format("expected {}, but found {}", description,
                                   at(Token::kEnd) ? "the end" : quote(peek().text)));
}

TokenStream::Level::Level(TokenStream& stream) : stream_(stream) {
  constexpr int kDeepest = 100;
  if (++stream_.depth_ > kDeepest) {
    syntax_error(stream_.line(), fmt::format("the template is nested more than {} levels deep", kDeepest));
  }
}

}  // namespace telquel::jinja
