#pragma once

#include <array>
#include <string>

namespace telquel {

// transformers' clean_up_tokenization_spaces, for a text that comes in chunks: it takes out the space before
// some punctuation and before English contractions.
class SpaceCleanup {
 public:
  static constexpr size_t kRules = 10;

  // Adds a chunk, and returns the cleaned text that no later chunk can change. With `is_last`, it returns all
  // the remaining text.
  std::string push(std::string text, bool is_last);

 private:
  std::array<std::string, kRules> held_;  // for each rule, trailing input that may start a match
};

}  // namespace telquel
