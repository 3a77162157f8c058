#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tokenizer/pipeline/spec.h"

namespace telquel {

// Turns a token's spelling into bytes, one token at a time, so that text can be streamed.
class Decoder {
 public:
  struct Token {
    std::string bytes;
    bool starts_text;
    bool plain;  // an added token outside the vocabulary, whose text is not byte-level encoded
  };

  // `spec` is tokenizer.json's "decoder".
  explicit Decoder(const JsonCursor& spec);

  std::string apply(Token token) const;

 private:
  std::vector<std::function<void(Token&)>> steps_;
};

}  // namespace telquel
