#pragma once

#include <string>
#include <vector>

#include "checkpoint/config.h"

namespace telquel {

// What a checkpoint's configs announce. A module's own tensors decide its scheme; this supplies what they
// cannot say, such as the size of a group when the last one is partial.
struct Quantization {
  // Weights that share a scale. Configs may announce several, for different modules.
  struct Block {
    int64_t rows;
    int64_t cols;
    bool needs_zeros = false;
    bool needs_group_index = false;
  };
  enum class Inputs { kUnrounded, kStatic, kDynamic };

  std::string method;  // empty if none is announced
  std::vector<Block> blocks;
  int bits = 4;  // of GPTQ's modules, unless their shapes say otherwise
  bool symmetric = true;
  bool zeros_stored_less_one = false;  // GPTQ's first format
  int zero_point_offset = 0;           // a debugging override
  Inputs fp8_inputs = Inputs::kUnrounded;
};

// From config.json, or the files that some makers put beside it. Throws, naming it, for a scheme that is
// not covered.
Quantization read_quantization(const Config& config, const Path& folder);

}  // namespace telquel
