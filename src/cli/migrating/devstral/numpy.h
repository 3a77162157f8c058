#pragma once

#include <map>
#include <span>
#include <string>

#include "base/os/file.h"
#include "tensor/tensor.h"

namespace telquel::cli {

// Returns the bytes of a NumPy .npy file that holds `values` as f32.
std::string to_npy(std::span<const float> values, const Shape& shape);

// Returns the bytes of an uncompressed .npz archive. `arrays` maps each array's name to its .npy bytes.
std::string to_npz(const std::map<std::string, std::string>& arrays);

// Returns `path`, with the extension added if it lacks it, as NumPy does.
Path with_extension(const std::string& path, std::string_view extension);

}  // namespace telquel::cli
