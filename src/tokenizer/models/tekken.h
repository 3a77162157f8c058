#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace telquel {

// What a tekken.json says about the chat format.
struct TekkenFormat {
  int version = 0;                   // 13 for "v13"
  std::vector<std::string> efforts;  // the values of reasoning_effort that the model knows
  std::string default_effort;        // empty if `efforts` is empty
};

// Loads Tekken, Mistral's tokenizer, from a tekken.json.
std::unique_ptr<Tokenizer> load_tekken(const Path& path);

// Returns the chat format details of a Tekken tokenizer, and null for any other tokenizer.
const TekkenFormat* tekken_format(const Tokenizer& tokenizer);

}  // namespace telquel
