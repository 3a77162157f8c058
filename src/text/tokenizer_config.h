#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "text/added_tokens.h"

namespace telquel {

// What the small files beside a vocabulary say, combined as transformers combines them.
struct TokenizerConfig {
  std::string tokenizer_class;  // without "Fast"; from the model's type if no file names it; may be empty
  std::vector<AddedToken> added_tokens;  // in the order of their ids
  std::vector<AddedToken> named_tokens;  // bos_token, pad_token, additional_special_tokens and the like
  std::optional<std::string> bos, eos;
  bool add_bos = false;
  bool add_eos = false;
  bool add_prefix_space = false;
  bool legacy = true;  // with a tokenizer.model, text after a control token gets a space before it too
};

// Reads whichever exist of tokenizer_config.json, special_tokens_map.json, added_tokens.json, config.json.
TokenizerConfig read_tokenizer_config(const Path& folder);

}  // namespace telquel
