#pragma once

#include "models/graph.h"

namespace telquel {

// The token embedding, and the output head that may share its weights.
struct TokenMatrices {
  Matrix embedding;
  Matrix head;
};

// Takes the embedding from `embedding_module` and the head from "lm_head". Tied weights may be stored under
// either name, or under both.
TokenMatrices take_vocabulary(const Graph& g, std::string_view embedding_module, int64_t size, int64_t width,
                              bool tied);

}  // namespace telquel
