#pragma once

#include <span>
#include <string>

#include "tokenizer/tokenizer.h"

namespace telquel {

// Turns tokens into text as they arrive. Every chunk is valid UTF-8: a character that is spread over
// tokens comes out with its last byte, and invalid bytes become U+FFFD.
class TextStream {
 public:
  // `context` is the prompt, whose own text is not returned. `tokenizer` must outlive the stream.
  TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context, bool keep_special = false);

  std::string push(TokenId id);

  // Returns U+FFFD if the text ends inside a character, and an empty string otherwise.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  bool keep_special_;
  bool at_start_ = true;
  std::string unfinished_;  // the first bytes of a character
};

std::string decode(const Tokenizer& tokenizer, std::span<const TokenId> ids, bool keep_special);

}  // namespace telquel
