#pragma once

#include <string>
#include <string_view>

namespace telquel::deepseek {

// transformers' name for a tensor of any published layout, or nothing for one that is never read.
std::string tensor_name(std::string_view name);

}  // namespace telquel::deepseek
