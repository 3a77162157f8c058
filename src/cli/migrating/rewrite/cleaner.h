#pragma once

#include <string>
#include <vector>

#include "tokenizer/streaming/text_stream.h"

namespace telquel::cli {

// These remove whitespace from one end, as Python's str.lstrip() and str.rstrip() do. `text` must be UTF-8.
std::string_view strip_start(std::string_view text);
std::string_view strip_end(std::string_view text);

// Turns generated tokens into the final text, a piece at a time for streaming. Text that might still be
// stripped from the end, such as a closing quote, is held back.
class Cleaner {
 public:
  // The text ends before the first token that is in `cuts`. If `quoted` is set, trailing whitespace and then
  // one closing quote are removed from the text.
  Cleaner(const Tokenizer& tokenizer, std::vector<TokenId> cuts, bool quoted);

  std::string push(TokenId id);
  std::string finish() { return release(stream_.finish()); }

 private:
  std::string release(const std::string& text);

  TextStream stream_;
  std::vector<TokenId> cuts_;
  bool quoted_;
  bool cut_ = false;
  std::string held_;
};

}  // namespace telquel::cli
