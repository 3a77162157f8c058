#pragma once

#include "models/described/entry.h"
#include "models/graph.h"

namespace telquel::described {

// The context in which a block of a description is built.
struct Place {
  Graph g;
  int64_t context;

  Place within(std::string_view name) const { return {g.scope(name), context}; }
};

// Refuses unknown types and keys, at any depth.
void check_blocks(const std::vector<Entry>& blocks);

// x through each block in turn.
Value apply_blocks(const Place& place, const std::vector<Entry>& blocks, Value x);

// attention.cc
Value attention(const Place& outer, const Entry& block, Value x);

}  // namespace telquel::described
