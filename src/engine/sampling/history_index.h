#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "telquel/types.h"

namespace telquel {

// The n-grams of a text, indexed by their first n - 1 tokens, for no_repeat_ngram_size. Every call must pass
// the same n. With an n of 0 the table stays empty.
class NgramTable {
 public:
  // Adds the last n tokens of `text` as an n-gram. Does nothing if `text` is shorter than n.
  void add_last(std::span<const TokenId> text, int64_t n);

  // The tokens that would complete a known n-gram at the end of `text`; null if there are none.
  const std::set<TokenId>* completions(std::span<const TokenId> text, int64_t n) const;

 private:
  std::unordered_map<uint64_t, std::set<TokenId>> followers_;  // keyed by a hash of the n - 1 tokens
};

// Token counts and n-grams of a sequence's first `length` tokens, for the repetition penalties. The index is
// extended one token at a time, so sampling never rescans the whole sequence.
struct HistoryIndex {
  int64_t length = 0;
  std::unordered_set<TokenId> prompt_ids;
  std::unordered_map<TokenId, int32_t> reply_counts;
  NgramTable ngrams;  // of the prompt and the reply together
  NgramTable prompt_ngrams;
};

}  // namespace telquel
