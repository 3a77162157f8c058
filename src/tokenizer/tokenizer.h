#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/file.h"
#include "telquel/types.h"

namespace telquel {

struct ByteRange {
  size_t begin, end;
};

struct EncodeOptions {
  bool add_special = true;    // add what the model expects around a text, such as BOS
  bool parse_special = true;  // a control token's text is encoded as that token, not as plain text
  // Sorted, non-overlapping ranges that hold plain text, such as a user's message. No marker is recognised if
  // it overlaps one. Markers are the control tokens and the added tokens that act like them, such as
  // <tool_call>.
  std::span<const ByteRange> plain;
  // Applies parse_special even if the tokenizer's config sets split_special_tokens, which otherwise disables
  // it.
  bool overrides_split_special = false;
};

// Immutable once loaded, so safe to share between threads.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Throws kInvalidArgument, with the offset, if `text` is not UTF-8.
  virtual std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options) const = 0;

  // The options with which the tokenizer's reference library encodes a raw prompt.
  virtual EncodeOptions prompt_options() const { return {}; }

  // The bytes that a token decodes to. They may hold part of a character, and are empty for an unknown id.
  // With `starts_text`, the space that encoding put before the text may be dropped. TextStream turns these
  // into text.
  virtual std::string bytes(TokenId id, bool starts_text) const = 0;

  virtual TokenId size() const = 0;  // the highest id plus one
  virtual bool contains(TokenId id) const = 0;
  virtual bool is_special(TokenId id) const = 0;
  // Whether the token was added on top of the trained vocabulary.
  virtual bool is_added(TokenId id) const { return is_special(id); }
  // Looks up a token by its spelling in the vocabulary, such as "Ġthe".
  virtual std::optional<TokenId> find(std::string_view token) const = 0;
  virtual std::optional<TokenId> bos() const = 0;
  virtual std::optional<TokenId> eos() const = 0;

  // Whether transformers' clean_up_tokenization_spaces applies to decoded text (see SpaceCleanup).
  virtual bool cleans_up_spaces() const { return false; }

  // The folder of the tokenizer's files, where its chat template is looked for too. Empty for a GGUF file.
  const Path& folder() const { return folder_; }

 private:
  friend std::unique_ptr<Tokenizer> load_tokenizer(const Path& path, const Reporter& reporter, bool force);

  Path folder_;
};

struct RawPromptOptions {
  std::optional<bool> add_special;    // if unset, tokens such as BOS are added, but BOS is never doubled
  std::optional<bool> parse_special;  // if unset, true unless the config has split_special_tokens
};

// Encodes a prompt that is already formatted, for example by a chat template.
std::vector<TokenId> encode_raw_prompt(const Tokenizer& tokenizer, std::string_view text,
                                       const RawPromptOptions& options);

// Loads a tokenizer from `path`, which is a tokenizer file, a folder or a GGUF file. Returns null if the last
// two hold no tokenizer. With `force`, an unsupported setting gives a warning instead of an error.
std::unique_ptr<Tokenizer> load_tokenizer(const Path& path, const Reporter& reporter, bool force = false);

}  // namespace telquel
