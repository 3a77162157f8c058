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
  bool parse_special = true;  // a control token's spelling becomes that token, instead of staying text
  // Parts of the text, in order and not overlapping, that may not spell a marker, or any part of one.
  // Markers are the control tokens and the added tokens that look like them, such as <tool_call>.
  std::span<const ByteRange> plain;
  // Heeds parse_special even if the tokenizer's config has split_special_tokens, which otherwise turns it
  // off.
  bool overrides_split_special = false;
};

// Immutable once loaded, so safe to share between threads.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Throws kInvalidArgument, with the offset, if `text` is not UTF-8.
  virtual std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options) const = 0;

  // How the tokenizer's own library encodes a raw prompt.
  virtual EncodeOptions prompt_options() const { return {}; }

  // What a token adds to a text: not always whole characters, and nothing for an unknown id. A text's
  // first token may lose the space that encoding put before it. TextStream turns these into text.
  virtual std::string bytes(TokenId id, bool starts_text) const = 0;

  virtual TokenId size() const = 0;  // the highest id plus one
  virtual bool contains(TokenId id) const = 0;
  virtual bool is_special(TokenId id) const = 0;
  virtual bool is_added(TokenId id) const { return is_special(id); }  // to the vocabulary that was trained
  virtual std::optional<TokenId> find(std::string_view token) const = 0;  // as the vocabulary spells it
  virtual std::optional<TokenId> bos() const = 0;
  virtual std::optional<TokenId> eos() const = 0;

  // Whether decoded text goes through a SpaceCleanup.
  virtual bool cleans_up_spaces() const { return false; }

  // Where its files are, and so the chat template that goes with it.
  const Path& folder() const { return folder_; }

 private:
  friend std::unique_ptr<Tokenizer> load_tokenizer(const Path& path, const Reporter& reporter, bool force);

  Path folder_;
};

struct RawPromptOptions {
  std::optional<bool> add_special;    // if not set: yes, but not a second BOS token
  std::optional<bool> parse_special;  // if not set: yes, unless the tokenizer's chat prompts have none either
};

// For a prompt that its author has formatted, such as one that a chat template wrote.
std::vector<TokenId> encode_raw_prompt(const Tokenizer& tokenizer, std::string_view text,
                                       const RawPromptOptions& options);

// `path` is a tokenizer file or a folder. Returns null for a folder that holds no tokenizer. With `force`, a
// setting that cannot be honoured is a warning.
std::unique_ptr<Tokenizer> load_tokenizer(const Path& path, const Reporter& reporter, bool force = false);

}  // namespace telquel
