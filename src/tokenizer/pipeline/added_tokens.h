#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <vector>

#include "tokenizer/pipeline/pre_tokenizer.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// A token that is found in the text as a whole, before the text is cut into words.
struct AddedToken {
  std::string content;
  TokenId id = -1;           // negative until one is assigned
  bool special = false;      // a control token, rather than text
  bool normalized = false;   // looked for after normalisation
  bool single_word = false;  // only where no word touches it
  bool lstrip = false;       // takes in the space before it
  bool rstrip = false;       // takes in the space after it
  bool marker = false;       // declared to structure chats, whatever it looks like
};

// `spec` is a token's description, or only its content.
AddedToken parse_added_token(const Component& spec, bool special_by_default);

// Whether a token structures a prompt. Many that do are not flagged special, so that replies show them:
// <think>, [TOOL_CALLS], <｜User｜>. Added words, runs of spaces and HTML tags do not.
bool is_marker(const AddedToken& token);

// Whether [begin, end) shares a byte with one of `ranges`, which are in order.
bool overlaps(std::span<const ByteRange> ranges, size_t begin, size_t end);

// Whether a token that is spelt at [begin, end) of the piece is to stay text.
using TokenFilter = std::function<bool(const AddedToken& token, size_t begin, size_t end)>;

// Finds added tokens: the leftmost, and of those that start there the longest.
class AddedTokenFinder {
 public:
  AddedTokenFinder() = default;
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  // Appends the tokens found to `ids`, and in between gives the other text to `on_text`.
  void split(Piece piece, const TokenFilter& stays_text, std::vector<TokenId>& ids,
             const PieceSink& on_text) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace telquel
