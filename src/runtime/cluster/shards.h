#pragma once

#include <set>
#include <string>

#include "checkpoint/checkpoint.h"
#include "hub/locate.h"
#include "program/program.h"
#include "runtime/cluster/cluster.h"

// Each rank builds the whole program, so it needs every shard's header. It needs tensor data only for its own
// layers.

namespace telquel {

// A collective call, made by every rank. Adds to `location` the headers of the safetensors shards that this
// rank lacks, as sent by other ranks. Returns those shards' names.
std::set<std::string> borrow_headers(Cluster& cluster, ModelLocation& location);

// The names of the files that hold the weights of these nodes.
std::set<std::string> shards_of(const Checkpoint& checkpoint, std::span<const Node> nodes);

}  // namespace telquel
