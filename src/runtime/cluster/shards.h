#pragma once

#include <set>
#include <string>

#include "checkpoint/checkpoint.h"
#include "hub/locate.h"
#include "program/program.h"
#include "runtime/cluster/cluster.h"

// Each rank builds the whole program, which takes every shard's header, but it needs the data of its own
// tensors alone.

namespace telquel {

// Every rank calls it. Where this one lacks safetensors shards, `location` becomes a temporary folder with
// stand-ins for them, which hold the headers that other ranks sent and read as zeros. Returns their names.
std::set<std::string> borrow_headers(Cluster& cluster, ModelLocation& location);

// The names of the files that hold the weights of these nodes.
std::set<std::string> shards_of(const Checkpoint& checkpoint, std::span<const Node> nodes);

}  // namespace telquel
