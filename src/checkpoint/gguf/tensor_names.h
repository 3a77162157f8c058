#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace telquel::gguf {

// One module or parameter, as GGUF names it and as transformers does. A module's tensors keep their last
// part, such as ".weight", ".bias" or ".scale".
struct Name {
  std::string_view in_file;
  std::string_view in_model;
};

// Translates tensor names in both directions. A name that no table lists is returned as it is. In each table,
// a later entry has priority, so that a family can refine the common names.
struct TensorNames {
  std::vector<Name> outside_layers;
  std::vector<Name> within_layers;  // relative to "blk.N." and to `layer_list`
  std::string_view layer_list = "model.layers";
  // The blocks that follow the model's layers belong to its draft head, whose names start with "mtp.".
  int64_t layers = 0;
  int64_t draft_layers = 0;

  std::string in_model(std::string_view name) const;
  std::string in_file(std::string_view name) const;
};

}  // namespace telquel::gguf
