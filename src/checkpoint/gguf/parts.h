#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "formats/gguf.h"

// The files of a GGUF model. A large one is split into parts named STEM-00001-of-00003.gguf, of which the
// first has the metadata.
namespace telquel::gguf {

// Returns the first part of each model in `folder`, sorted by name. Vision projectors, importance matrices
// and separate draft heads are known by their usual names, and are left out.
std::vector<Path> find_models(const Path& folder);

using MapFile = std::function<std::span<const std::byte>(const Path&)>;

// Returns the first part's metadata with the tensors of all parts. Throws if the parts do not belong
// together, or if they hold something other than a language model.
GgufFile read_parts(std::span<const Path> parts, const MapFile& map);

}  // namespace telquel::gguf
