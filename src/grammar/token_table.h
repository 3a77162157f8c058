#pragma once

#include <span>
#include <string>
#include <vector>

#include "chat/reply/markers.h"
#include "grammar/matcher.h"
#include "tokenizer/tokenizer.h"

namespace telquel::constraint {

// A bitset over token ids, in which a set bit allows the token.
using TokenMask = std::vector<uint64_t>;

// The vocabulary as marked text (see Markers), arranged in tries to find the tokens that a Matcher accepts
// next. Immutable.
class TokenTable {
 public:
  // `size` is the number of logits.
  TokenTable(const Tokenizer& tokenizer, int64_t size, std::span<const TokenId> eos);

  const Markers& markers() const { return markers_; }

  // Returns the token's marked text. It is empty for an EOS token, and for a token that cannot occur in
  // UTF-8.
  const std::string& spelling(TokenId id) const { return spellings_[id]; }
  bool is_eos(TokenId id) const;

  TokenMask allowed(Matcher& matcher, Matcher::State state) const;

 private:
  // A trie's nodes are stored in depth-first order.
  struct TrieNode {
    uint8_t byte;
    int32_t depth;        // the depth of its parent
    int32_t after;        // the index of the first node after its subtree
    int32_t first_token;  // its tokens are Group::tokens from here to the next node's first_token
  };

  // Tokens of similar length. If the matcher accepts any plain text (see plain_chars()) of that length, the
  // whole group is allowed at once. Otherwise its trie is walked.
  struct Group {
    int plain_chars = 0;  // the most characters in one token; kUnbounded if the tokens are not plain
    TokenMask all;
    std::vector<TokenId> tokens;
    std::vector<TrieNode> trie;  // the last node is a sentinel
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
