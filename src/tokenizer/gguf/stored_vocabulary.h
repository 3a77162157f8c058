#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/cursor.h"
#include "formats/gguf.h"
#include "telquel/types.h"

namespace telquel {

// The values of tokenizer.ggml.token_type, which are also those of a SentencePiece model.
enum class TokenType : uint8_t {
  kPadding,  // not a value in the file: see StoredVocabulary::types
  kNormal,
  kUnknown,
  kControl,
  kUserDefined,
  kUnused,
  kByte,
};

// The tokenizer.* metadata of a GGUF file. It points into the file's bytes.
class StoredVocabulary {
 public:
  // `overrides` is null, or an object of keys that replace the file's.
  StoredVocabulary(std::span<const std::byte> file, const Path& path, const Json& overrides);

  // Fills `tokens` and `types`. If it throws, they are left empty.
  void read_tokens();

  const std::string& file_name() const { return file_name_; }
  const Json& metadata() const { return file_.metadata; }
  JsonCursor operator[](std::string_view key) const;
  bool has(std::string_view key) const { return (*this)[key] || file_.arrays.contains(key); }

  // These read the key tokenizer.ggml.NAME.
  JsonCursor setting(std::string_view name) const;
  const GgufArray* find_array(std::string_view name) const;
  const GgufArray& array(std::string_view name) const;  // throws if there is none
  // These leave out an id that has no token, because converters write -1 for "none". While `tokens` is empty,
  // they give any id that a vocabulary could have.
  std::optional<TokenId> id(std::string_view name) const;
  std::vector<TokenId> ids(std::string_view name) const;

  TokenId size() const { return static_cast<TokenId>(tokens.size()); }
  bool contains(int64_t id) const { return id >= 0 && id < size() && types[id] != TokenType::kPadding; }
  // Whether the token is matched in a text as a whole, before the text is cut into words.
  bool is_added(TokenId id) const {
    return types[id] >= TokenType::kUnknown && types[id] <= TokenType::kUserDefined;
  }

  // Both are empty if the file has no vocabulary. The converter fills the ids that the original tokenizer
  // lacks with made-up tokens, up to the size of the embedding. Those have the type kPadding here.
  std::vector<std::string_view> tokens;
  std::vector<TokenType> types;

 private:
  std::vector<TokenType> read_types(std::span<const std::string_view> texts) const;
  bool may_contain(int64_t id) const { return tokens.empty() ? id >= 0 && id < INT32_MAX : contains(id); }

  std::string file_name_;
  GgufFile file_;
};

}  // namespace telquel
