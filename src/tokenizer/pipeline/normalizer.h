#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tokenizer/pipeline/spec.h"

namespace telquel {

class Normalizer {
 public:
  struct Text {
    std::string bytes;
    bool starts_text = false;  // whether it starts the input, with no stripped space before it
  };

  // `spec` is tokenizer.json's "normalizer".
  explicit Normalizer(const JsonCursor& spec);

  Text apply(Text text) const;

 private:
  std::vector<std::function<void(Text&)>> steps_;
};

// Throws if a tokenizer's rules have lengthened a text far more than any real tokenizer's do. A chain of
// rules could otherwise double the length at each step.
void check_growth(size_t bytes_before, size_t bytes_after);

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view replacement);

}  // namespace telquel
