#include "tokenizer/streaming/text_stream.h"

#include "base/utf8.h"
#include "tokenizer/streaming/space_cleanup.h"

namespace telquel {

TextStream::TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context, bool keep_special)
    : tokenizer_(&tokenizer), keep_special_(keep_special) {
  for (const TokenId id : context) push(id);
}

std::string TextStream::push(TokenId id) {
  if (!tokenizer_->contains(id) || (!keep_special_ && tokenizer_->is_special(id))) return {};
  const std::string bytes = unfinished_ + tokenizer_->bytes(id, at_start_);
  at_start_ = false;

  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Utf8Char c = first_utf8_char(rest);
    if (c.status == Utf8Char::kIncomplete) break;
    append_utf8(text, c.code);
    rest.remove_prefix(c.length);
  }
  unfinished_ = rest;
  return text;
}

std::string TextStream::finish() {
  std::string text;
  if (!unfinished_.empty()) append_utf8(text, kReplacementCharacter);
  unfinished_.clear();
  return text;
}

std::string decode(const Tokenizer& tokenizer, std::span<const TokenId> ids, bool keep_special) {
  TextStream stream(tokenizer, {}, keep_special);
  std::string text;
  for (const TokenId id : ids) text += stream.push(id);
  text += stream.finish();
  return tokenizer.cleans_up_spaces() ? SpaceCleanup().push(std::move(text), /*is_last=*/true) : text;
}

}  // namespace telquel
