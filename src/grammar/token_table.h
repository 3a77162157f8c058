#pragma once

#include <span>
#include <string>
#include <vector>

#include "chat/reply/markers.h"
#include "grammar/matcher.h"
#include "tokenizer/tokenizer.h"

namespace telquel::constraint {

// A bit for each token.
using TokenMask = std::vector<uint64_t>;

// A vocabulary as marked text, arranged to find the tokens that a matcher takes. Immutable.
class TokenTable {
 public:
  // `size` is the number of logits.
  TokenTable(const Tokenizer& tokenizer, int64_t size, std::span<const TokenId> eos);

  const Markers& markers() const { return markers_; }

  // Empty for a token that ends the text, and for one that no UTF-8 text holds.
  const std::string& spelling(TokenId id) const { return spellings_[id]; }
  bool is_eos(TokenId id) const;

  TokenMask allowed(Matcher& matcher, Matcher::State state) const;

 private:
  // A trie's nodes lie in depth-first order.
  struct TrieNode {
    uint8_t byte;
    int32_t depth;        // of its parent
    int32_t after;        // the next node that is not beneath it
    int32_t first_token;  // its tokens last until the next node's
  };

  // Tokens that one test can often allow all together, and a trie for when it cannot.
  struct Group {
    int plain_chars = 0;  // the most that one of them has; kUnbounded if they are not plain
    TokenMask all;
    std::vector<TokenId> tokens;
    std::vector<TrieNode> trie;  // the last node only ends the one before
  };

  void build_trie(Group& group) const;
  void walk(const Group& group, Matcher& matcher, Matcher::State state, TokenMask& mask) const;

  Markers markers_;
  std::vector<TokenId> eos_;
  std::vector<std::string> spellings_;
  size_t longest_ = 0;
  std::vector<Group> groups_;
};

}  // namespace telquel::constraint
