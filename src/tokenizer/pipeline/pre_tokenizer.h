#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tokenizer/pipeline/spec.h"

namespace telquel {

struct Piece {
  std::string_view text;
  bool starts_text;

  Piece slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), starts_text && begin == 0};
  }
};

// The piece's text is valid only during the call.
using PieceSink = std::function<void(Piece)>;

// Splits text into words, which BPE merges never cross, and converts them to the vocabulary's alphabet.
class PreTokenizer {
 public:
  // `spec` is tokenizer.json's "pre_tokenizer".
  explicit PreTokenizer(const JsonCursor& spec);

  // Passes the words of `piece` to `sink`, in order. No word is empty.
  void split(Piece piece, const PieceSink& sink) const { run(0, piece, sink); }

 private:
  void run(size_t step, Piece piece, const PieceSink& sink) const;

  std::vector<std::function<void(Piece, const PieceSink&)>> steps_;
};

// When a Metaspace component puts a space before a piece of text.
enum class PrependScheme { kAlways, kFirst, kNever };
PrependScheme parse_prepend_scheme(const JsonCursor& metaspace);

}  // namespace telquel
