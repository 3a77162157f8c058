#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/os/file.h"
#include "tensor/tensor.h"

namespace telquel {

inline constexpr size_t kMostShards = 16'384;  // each is a mapping, of which Linux allows a process 65,530

// The tensors of a mapped safetensors file, checked to tile it exactly. Reads the header alone. `remedy`
// ends the message about a file of the wrong length.
std::vector<Tensor> read_safetensors(std::span<const std::byte> file, const Path& path,
                                     std::string_view remedy = "download it again");

inline bool is_shard_index(const Path& path) { return path.string().ends_with(".index.json"); }

// A shard index, as the tensor names that it lists for each file name.
std::map<std::string, std::vector<std::string>> read_shard_index(const Path& path);

}  // namespace telquel
