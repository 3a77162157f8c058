#pragma once

#include <span>
#include <string>
#include <string_view>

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

// Replaces the merges of `tables`. Each of `lines` is two tokens with a space between them.
void read_merge_lines(BpeTables& tables, std::span<const std::string_view> lines, const Path& path);

}  // namespace telquel
