#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tokenizer/pipeline/component.h"

namespace telquel {

struct Piece {
  std::string_view text;
  bool starts_text;

  Piece slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), starts_text && begin == 0};
  }
};

// A piece's text lasts only for the call.
using PieceSink = std::function<void(Piece)>;

// Cuts text into the words that no merge crosses, spelt as the vocabulary spells them.
class PreTokenizer {
 public:
  // `spec` is tokenizer.json's "pre_tokenizer".
  explicit PreTokenizer(const Component& spec);

  // Words come in order, and none is empty.
  void split(Piece piece, const PieceSink& sink) const { run(0, piece, sink); }

 private:
  void run(size_t step, Piece piece, const PieceSink& sink) const;

  std::vector<std::function<void(Piece, const PieceSink&)>> steps_;
};

// When a Metaspace component puts a space before a piece of text.
enum class PrependScheme { kAlways, kFirst, kNever };
PrependScheme parse_prepend_scheme(const Component& metaspace);

}  // namespace telquel
