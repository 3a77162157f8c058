#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json/json.h"
#include "base/os/file.h"
#include "tokenizer/tokenizer.h"

// The tokenizer in a GGUF file's metadata. docs/reference/tokenizers.md lists what each key does.
namespace telquel {

// Whether `path` is a regular file that starts with GGUF's magic number, whatever its name.
bool is_gguf_file(const Path& path);

// `file` is the bytes of `path`, which is the first part of a split model. Returns null if it has no
// vocabulary. The tokenizer keeps no pointer into `file`, and its folder() is empty. `overrides` is null, or
// an object of keys that replace the file's.
std::unique_ptr<Tokenizer> load_gguf_tokenizer(std::span<const std::byte> file, const Path& path,
                                               const Reporter& reporter, bool force, const Json& overrides);
// The same, for any part of a model on disk.
std::unique_ptr<Tokenizer> load_gguf_tokenizer(const Path& part, const Reporter& reporter, bool force,
                                               const Json& overrides);

// What a chat format needs from a GGUF file, in place of the files beside a tokenizer.
struct GgufChat {
  std::string file;
  std::string architecture;  // general.architecture
  std::optional<std::string> default_template, tool_template;
  std::map<std::string, std::string> named_tokens;  // the text of bos_token, eos_token and the like
  bool adds_bos = false;  // whether the tokenizer puts bos_token before a raw prompt
  // The same tokenizer as a Tekken, if the vocabulary and the template have the markers of Mistral's format.
  const Tokenizer* tekken = nullptr;
};

// Returns null for a tokenizer that is not from a GGUF file.
const GgufChat* gguf_chat(const Tokenizer& tokenizer);

// What a GGUF file has in place of generation_config.json's eos_token_id and suppress_tokens.
struct GgufTokenRules {
  std::vector<TokenId> end_tokens, suppressed;
};

// This works even if the file's tokenizer is missing, damaged or not supported.
GgufTokenRules read_gguf_token_rules(const Path& path, const Json& overrides = {});

}  // namespace telquel
