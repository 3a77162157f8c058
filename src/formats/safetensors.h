#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/os/file.h"
#include "tensor/tensor.h"

namespace telquel {

// Each shard needs one memory mapping, and Linux allows a process 65,530 of them by default.
inline constexpr size_t kMostShards = 16'384;

// Lists the tensors of a mapped safetensors file, reading only its header. Checks that they cover the data
// with no gap or overlap. `remedy` is the advice that ends the error message if the file has the wrong
// length.
std::vector<Tensor> read_safetensors(std::span<const std::byte> file, const Path& path,
                                     std::string_view remedy = "download it again");

inline bool is_shard_index(const Path& path) { return path.string().ends_with(".index.json"); }

// Reads a shard index, and returns the names of the tensors in each file, keyed by the file's name.
std::map<std::string, std::vector<std::string>> read_shard_index(const Path& path);

}  // namespace telquel
