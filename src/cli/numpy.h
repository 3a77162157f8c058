#pragma once

#include <span>
#include <string>

#include "base/file.h"
#include "checkpoint/tensor.h"

namespace telquel::cli {

// A .npy file's bytes.
std::string to_npy(std::span<const float> values, const Shape& shape);

// `path`, with the extension added if it lacks it, as NumPy does.
Path with_extension(const std::string& path, std::string_view extension);

}  // namespace telquel::cli
