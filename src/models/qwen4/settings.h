#pragma once

#include <cstdint>
#include <vector>

#include "models/qwen3_5/settings.h"

namespace telquel::qwen4 {

// The indexer of block-sparse attention.
struct Indexer {
  int64_t heads;
  int64_t dim;
  int64_t block;  // tokens
  int64_t picks;  // blocks
};

// The n-gram embeddings, which the checkpoints call per-layer embeddings (PLE).
struct Ngrams {
  std::vector<int64_t> layers;  // that have a table, ascending and counted from 0
  int64_t longest;              // tokens
  int64_t heads;                // of all lengths together
  int64_t dim;                  // of one head
  int64_t least_rows;           // of one head
  int64_t row_multiple;         // to which a table is padded
  int64_t taps;
  TokenId boundary;
};

struct Settings : qwen3_5::Settings {
  int64_t streams;
  int64_t gate_rank;  // of the gates through which a sublayer reads the streams
  Indexer indexer;
  Ngrams ngrams;
};

Settings read_settings(const Checkpoint& checkpoint);

// Throws unless the config describes a draft head of one attention layer that follows the model's last.
void check_draft_head(const Config& config);

}  // namespace telquel::qwen4
