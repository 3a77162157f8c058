#pragma once

#include <map>
#include <span>
#include <string>

#include "base/os/file.h"
#include "tensor/tensor.h"

namespace telquel::cli {

// A .npy file's bytes.
std::string to_npy(std::span<const float> values, const Shape& shape);

// An uncompressed .npz file of these .npy files, by array name.
std::string to_npz(const std::map<std::string, std::string>& arrays);

// `path`, with the extension added if it lacks it, as NumPy does.
Path with_extension(const std::string& path, std::string_view extension);

}  // namespace telquel::cli
