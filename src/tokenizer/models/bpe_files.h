#pragma once

#include <string>

#include "base/os/file.h"
#include "tokenizer/models/bpe_model.h"

// Readers for tokenizer.json, and for vocab.json with merges.txt. They throw kBadFile, naming the file and
// the entry.
namespace telquel {

struct TokenizerJson {
  BpeTables tables;
  std::string pipeline;  // the rest of the document, as JSON: all but model.vocab and model.merges
};

TokenizerJson read_tokenizer_json(const Path& path);
BpeTables read_vocab_and_merges(const Path& vocab, const Path& merges);

}  // namespace telquel
