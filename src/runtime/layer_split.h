#pragma once

#include <span>
#include <string>
#include <vector>

#include "program/program.h"

namespace telquel {

struct LayerRange {
  int64_t first = 0;
  int64_t end = 0;

  int64_t count() const { return end - first; }
  std::string describe() const;  // "layers 3 to 7"
};

// What each layer takes of a device: its weights, and about what its caches take for `context` tokens. The
// first and the last include the embedding and the head.
std::vector<int64_t> layer_bytes(const Program& program, int64_t context, bool with_experts);

// How many of the layers each taker gets, so that their bytes are in proportion to the shares. Each gets at
// least `least`.
std::vector<int64_t> share_layers(std::span<const int64_t> bytes, std::span<const int64_t> shares,
                                  int64_t least);

struct Room {
  int64_t bytes;
  bool on_host;
};

// The same for the devices of one process. GPUs share the layers by their room, and the host gets only what
// they cannot hold.
std::vector<int64_t> fill_devices(std::span<const int64_t> bytes, std::span<const Room> rooms);

// Refuses a split by hand that does not give all of the layers to that many devices.
void check_split(std::span<const int64_t> split, int64_t devices, int64_t layers);

}  // namespace telquel
