#pragma once

#include "models/graph.h"

namespace telquel {

// The token embedding, and the output head that may share its weights.
struct TokenMatrices {
  Matrix embedding;
  Matrix head;
};

// The head's module is "lm_head". A tied pair may be stored under either name, or under both.
TokenMatrices take_vocabulary(const Graph& g, std::string_view embedding_module, int64_t size, int64_t width,
                              bool tied);

}  // namespace telquel
