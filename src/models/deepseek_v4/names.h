#pragma once

#include <string>
#include <string_view>

namespace telquel::deepseek {

// Maps a tensor's name in any published layout to its name in transformers. Returns an empty string for a
// tensor that is never read.
std::string tensor_name(std::string_view name);

}  // namespace telquel::deepseek
