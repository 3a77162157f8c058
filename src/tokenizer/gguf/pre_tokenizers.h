#pragma once

#include <array>
#include <string_view>

#include "base/json/cursor.h"

namespace telquel {

// What the original tokenizer.json of a byte-level BPE model says, and a GGUF file leaves out. The file has
// only a name for it, in tokenizer.ggml.pre.
struct NamedPreTokenizer {
  std::string_view names;                    // separated by |
  std::array<std::string_view, 5> patterns;  // each splits the pieces that the one before it made
  bool ends_with_gpt2_pattern = false;
  bool nfc = false;
  bool ignore_merges = false;  // a word that is in the vocabulary is one token, whatever the merges say
  bool add_bos = false;        // applies only if the file has no add_bos_token
};

// `name` is the value of tokenizer.ggml.pre. Throws kUnsupported if it is missing or unknown.
const NamedPreTokenizer& find_pre_tokenizer(const JsonCursor& name);

}  // namespace telquel
