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
  bool single_word = false;  // matches only where it is not part of a longer word
  bool lstrip = false;       // absorbs the white space before it
  bool rstrip = false;       // absorbs the white space after it
  bool marker = false;       // listed in chat_control_tokens, so is_marker() holds whatever its text
};

// `spec` is either an object that describes the token, or only the token's text.
AddedToken parse_added_token(const JsonCursor& spec, bool special_by_default);

// Whether a token is a marker: one that gives a chat prompt its structure. Many markers are not flagged as
// special, so that they show in replies: <think>, [TOOL_CALLS], <｜User｜>. Added words, runs of spaces and
// HTML tags are not markers.
bool is_marker(const AddedToken& token);

// Whether [begin, end) shares a byte with one of `ranges`, which are in order.
bool overlaps(std::span<const ByteRange> ranges, size_t begin, size_t end);

// Decides whether an added token found at [begin, end) of the piece is encoded as ordinary text instead.
using TokenFilter = std::function<bool(const AddedToken& token, size_t begin, size_t end)>;

// Finds added tokens in a text, preferring the leftmost match and then the longest.
class AddedTokenFinder {
 public:
  AddedTokenFinder() = default;
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  // Walks through `piece` in order. It appends the id of each added token to `ids`, and passes the text
  // between those tokens to `on_text`.
  void split(Piece piece, const TokenFilter& stays_text, std::vector<TokenId>& ids,
             const PieceSink& on_text) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace telquel
