#pragma once

#include <span>
#include <string>
#include <utility>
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
  int bits = 4;                        // of GPTQ's modules, unless their shapes say otherwise
  bool zeros_stored_less_one = false;  // GPTQ's first format
  std::string_view zeros_key;          // the key of quantization_config that says so
  int zero_point_offset = 0;           // a debugging override
  bool decompressed = false;  // the weights are plain and already rounded, but still have their scales
  Inputs fp8_inputs = Inputs::kUnrounded;

  std::vector<std::string> doubts;   // see Checkpoint::doubt
  std::string doubt_if_unquantised;  // one that holds only if no tensor has quantised codes
};

// The way out, for a quantised format that is not read.
inline constexpr std::string_view kUseAnotherFormat =
    "use the original model, or its AWQ, GPTQ, FP8 or compressed-tensors version";

// From config.json and, unless `folder` is empty, from the files that quantisers put beside it. The
// overrides of quantization_config apply to those too. Throws, naming it, for a scheme that is not covered.
Quantization read_quantization(const Config& config, const Path& folder,
                               std::span<const std::pair<std::string, std::string>> overrides);

}  // namespace telquel
