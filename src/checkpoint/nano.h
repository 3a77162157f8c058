#pragma once

#include <span>
#include <vector>

#include "checkpoint/config.h"
#include "tensor/tensor.h"

namespace telquel {

// A NANO file is a header and then a GPT-2-shaped model in f32, with no names (docs/reference/nano.md).
struct NanoHeader {
  int version;   // 1: the head is stored; 2: it is the token embedding
  int64_t size;  // 64, or 20 for the legacy header, whose body is version 1's
  int64_t layers;
  int64_t heads;
  int64_t width;
  int64_t context;
  int64_t vocabulary;
};

// Whether the file claims to be NANO: by its magic, or by a plausible legacy header.
bool looks_like_nano(std::span<const std::byte> file);

// Also checks the file's size against the header.
NanoHeader read_nano_header(std::span<const std::byte> file, const Path& path);

// In file order, under nanoGPT's names.
std::vector<Tensor> nano_tensors(const NanoHeader& header, std::span<const std::byte> file);

Config nano_config(const NanoHeader& header, const Path& path);

}  // namespace telquel
