#include "models/blocks/head.h"

namespace telquel {

TokenMatrices take_vocabulary(const Graph& g, std::string_view embedding_module, int64_t size, int64_t width,
                              bool tied) {
  const auto stored = [&](std::string_view module) { return has_matrix(g.checkpoint(), module); };
  // As in transformers, a head that is stored is used even if the config ties it: the two may differ.
  const bool own_head = !tied || stored("lm_head");
  const bool own_embedding = !tied || stored(embedding_module) || !own_head;
  const Matrix embedding = g.matrix(own_embedding ? embedding_module : "lm_head", size, width);
  return {embedding, own_head ? g.matrix("lm_head", size, width) : embedding};
}

}  // namespace telquel
