#pragma once

#include <span>
#include <vector>

#include "checkpoint/config.h"
#include "tensor/tensor.h"

namespace telquel {

// A NANO file is a header and then a GPT-2-shaped model in f32, with no names (docs/reference/nano.md).
struct NanoHeader {
  int version;   // 1 stores the output head; 2 ties it to the token embedding
  int64_t size;  // the header's bytes: 64, or 20 for the legacy header, which implies version 1
  int64_t layers;
  int64_t heads;
  int64_t width;
  int64_t context;
  int64_t vocabulary;
};

// Whether the file starts with NANO's magic number, or with a plausible legacy header.
bool looks_like_nano(std::span<const std::byte> file);

// Parses the header, and checks that the file has the size that it implies.
NanoHeader read_nano_header(std::span<const std::byte> file, const Path& path);

// Returns the tensors in the order of the file, under nanoGPT's names.
std::vector<Tensor> nano_tensors(const NanoHeader& header, std::span<const std::byte> file);

Config nano_config(const NanoHeader& header, const Path& path);

}  // namespace telquel
