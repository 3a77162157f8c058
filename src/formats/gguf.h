#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"
#include "base/os/file.h"
#include "tensor/tensor.h"

// The GGUF container, versions 2 and 3: metadata, a table of tensors, and then their data.

namespace telquel {

inline constexpr int64_t kLongestGgufHeader = 256'000'000;
inline constexpr uint64_t kMostGgufKeys = 65'536;
inline constexpr uint64_t kLongestGgufArray = 8'000'000;

// An array in the metadata. Its items stay in the mapped file, because a vocabulary has a million of them.
struct GgufArray {
  std::string where;  // the file and the key, for error messages
  uint32_t item_type;
  int64_t count;
  std::span<const std::byte> items;

  // Each throws if the items have another type.
  std::vector<std::string_view> strings() const;
  std::vector<int64_t> integers() const;
  std::vector<float> floats() const;
};

struct GgufFile {
  // Every key, in the file's order. An array of more than kLongestCopiedArray items is null here. A float has
  // the shortest decimal that rounds to it, so an epsilon of 1e-5 reads as exactly that.
  Json metadata;
  static constexpr int64_t kLongestCopiedArray = 4096;
  std::map<std::string, GgufArray, std::less<>> arrays;
  // The shapes are row-major, as in PyTorch, which is the reverse of the order in the file.
  std::vector<Tensor> tensors;
};

bool looks_like_gguf(std::span<const std::byte> file);

// Reads the header of a mapped file, and checks that each tensor lies within the file. The result points into
// `file`.
GgufFile read_gguf(std::span<const std::byte> file, const Path& path);

// Whether the header is longer than `start`, which is the first bytes of a file. False for a damaged header.
bool ends_within_gguf_header(std::span<const std::byte> start);

}  // namespace telquel
