#pragma once

#include "models/described/entry.h"
#include "models/graph.h"

namespace telquel::described {

// The name scope and context length with which a block of an architecture.json is built.
struct Place {
  Graph g;
  int64_t context;

  Place within(std::string_view name) const { return {g.scope(name), context}; }
};

// Throws on an unknown block type or key, at any depth.
void check_blocks(const std::vector<Entry>& blocks);

// Passes x through each block in turn.
Value apply_blocks(const Place& place, const std::vector<Entry>& blocks, Value x);

// Defined in attention.cc.
Value attention(const Place& outer, const Entry& block, Value x);

}  // namespace telquel::described
