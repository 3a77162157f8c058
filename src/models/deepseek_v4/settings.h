#pragma once

#include <vector>

#include "models/blocks/experts.h"

namespace telquel::deepseek {

// What a layer attends to, in addition to its sliding window.
enum class Attention {
  kSliding,  // nothing more
  kSparse,   // CSA: compressed keys of small overlapping blocks, as picked by an indexer
  kHeavy,    // HCA: the compressed keys of all large blocks
};

struct Layer {
  Attention attention;
  bool hashed;  // hash routing: the token's id chooses its experts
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

// Reads a config with either DeepSeek's key names or those that transformers saves. Absent keys default to
// the values of V4 Flash.
Settings parse_settings(const Config& config);

}  // namespace telquel::deepseek
