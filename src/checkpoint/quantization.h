#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/config.h"

namespace telquel {

// The quantisation settings that a checkpoint's configs declare. A module's scheme is recognised from its own
// tensors. This struct supplies what the tensors cannot show, such as the group size when the last group is
// partial.
struct Quantization {
  // The shape of a block of weights that share one scale, where cols = 0 means a whole row. A config may
  // declare several shapes, for different modules.
  struct Block {
    int64_t rows;
    int64_t cols;
    bool needs_zeros = false;
    bool needs_group_index = false;
  };
  enum class Inputs { kUnrounded, kStatic, kDynamic };

  std::string method;  // the quant_method; empty if the configs declare no quantisation
  std::vector<Block> blocks;
  int bits = 4;  // the bits of a GPTQ code, unless a module's shapes imply another width
  bool zeros_stored_less_one = false;  // the original GPTQ format (v1) stores each zero point minus one
  std::string_view zeros_key;          // the key of quantization_config that selects the v1 format
  // The weights were dequantised back to floats before saving, but their scale tensors are still stored.
  bool decompressed = false;
  Inputs fp8_inputs = Inputs::kUnrounded;

  std::vector<std::string> doubts;   // see Checkpoint::doubt
  std::string doubt_if_unquantised;  // added to the doubts only if no tensor is quantised
};

// The advice that ends the error message about an unsupported quantisation format.
inline constexpr std::string_view kUseAnotherFormat =
    "use the original model, or its AWQ, GPTQ, FP8 or compressed-tensors version";

// Reads the settings from config.json and, unless `folder` is an empty path, from the files that quantisers
// write beside it. Overrides of quantization_config apply to those files too. Throws an error that names the
// scheme if it is not supported.
Quantization read_quantization(const Config& config, const Path& folder,
                               std::span<const std::pair<std::string, std::string>> overrides);

}  // namespace telquel
