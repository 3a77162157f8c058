#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "tokenizer/models/merge_table.h"
#include "tokenizer/models/vocabulary.h"
#include "tokenizer/pipeline/spec.h"

namespace telquel {

struct BpeTables {
  Vocabulary vocabulary;
  MergeTable merges;
};

// Encodes one word with byte-pair encoding (BPE): it starts with one symbol for each character, and applies
// the merges. It also implements WordLevel models, which only look up whole words.
class BpeModel {
 public:
  // `spec` is tokenizer.json's "model", of which only the options are read.
  BpeModel(BpeTables tables, const JsonCursor& spec);

  void append(std::string_view word, Merger& merger, std::vector<TokenId>& ids) const;

  const Vocabulary& vocabulary() const { return tables_.vocabulary; }

 private:
  void append_characters(std::string_view word, std::vector<TokenId>& ids) const;
  bool append_bytes(std::string_view character, std::vector<TokenId>& ids) const;
  void append_unknown(std::string_view character, std::vector<TokenId>& ids) const;

  BpeTables tables_;
  std::array<std::optional<TokenId>, 256> byte_ids_;  // the tokens <0x00> to <0xFF>, for byte fallback
  std::optional<std::string> unknown_token_;
  bool fuse_unknown_;
  bool drops_unknown_;
  bool whole_words_only_;
  bool whole_words_first_;
};

}  // namespace telquel
