#pragma once

#include <vector>

#include "models/blocks/experts.h"

namespace telquel::deepseek {

// What a layer attends to, beside its window.
enum class Attention {
  kSliding,  // nothing
  kSparse,   // CSA: the summaries of small overlapping blocks that an indexer picks
  kHeavy,    // HCA: the summaries of all large blocks
};

struct Layer {
  Attention attention;
  bool hashed;  // the token's id chooses its experts
};

struct Settings {
  int64_t vocabulary, width, context;
  bool tied;
  double epsilon;
  std::vector<Layer> layers;

  int64_t streams, sinkhorn_iterations;
  double stream_epsilon;

  int64_t heads, head_dim, rotary_dim, query_rank, output_groups, output_rank, window;
  int64_t sparse_block, heavy_block;
  int64_t index_heads, index_dim, index_picks;
  Rotary sliding_rotary, compressed_rotary;

  Mixture mixture;
};

// Reads both spellings: DeepSeek's, and the one that transformers saves. Absent keys are Flash's.
Settings parse_settings(const Config& config);

}  // namespace telquel::deepseek
